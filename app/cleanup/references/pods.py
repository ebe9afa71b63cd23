"""The references in a pod's spec. A test checks these paths against the API server's schema."""

import re

import msgspec

from app.cache.records.base import Wire
from app.cleanup.references.index import CLAIMS, CONFIG_MAPS, SECRETS, References, Referrer, words_of

NOTHING = msgspec.Raw(b"")

_QUALIFIED_KEY = re.compile(rb"(?<![\w.-])[A-Za-z0-9][A-Za-z0-9.-]*+[/_][\w./-]*+")
# Nearly every object has these labels, so a program that names one is not looking for ConfigMaps by it.
_COMMON_KEYS = (b"app.kubernetes.io/", b"helm.sh/")
_SIDECAR_LABEL = "LABEL"  # by this variable, the sidecar of Grafana, Loki and Jenkins is told what to load


class Named(Wire, frozen=True):
    name: str = ""


class _ValueSource(Wire, frozen=True):
    config_map_key_ref: Named | None = None
    secret_key_ref: Named | None = None


class _Variable(Wire, frozen=True):
    name: str = ""
    value: str = ""
    value_from: _ValueSource | None = None


class _Variables(Wire, frozen=True):
    config_map_ref: Named | None = None
    secret_ref: Named | None = None


class _Command(Wire, frozen=True):
    command: tuple[str, ...] = ()


class _Handler(Wire, frozen=True):
    exec: _Command | None = None


class _Container(Wire, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_Variables, ...] = ()
    lifecycle: msgspec.Raw = NOTHING
    startup_probe: _Handler | None = None
    readiness_probe: _Handler | None = None
    liveness_probe: _Handler | None = None

    def report(self, by: Referrer, found: References, texts: list[str]) -> None:
        texts += self.command
        texts += self.args
        for variable in self.env:
            if source := variable.value_from:
                _either(by, found, source.config_map_key_ref, source.secret_key_ref)
            else:
                texts.append(variable.value)
                if variable.name == _SIDECAR_LABEL:
                    found.labels(by, {variable.value.encode()})
        for variables in self.env_from:
            _either(by, found, variables.config_map_ref, variables.secret_ref)
        for probe in (self.startup_probe, self.readiness_probe, self.liveness_probe):
            if probe and probe.exec:
                texts += probe.exec.command
        if self.lifecycle:
            texts.append(str(self.lifecycle, "utf-8", "replace"))


class _Projection(Wire, frozen=True):
    config_map: Named | None = None
    secret: Named | None = None


class _Source(Wire, frozen=True):
    """The fields of the four common kinds of volume that name an object."""

    name: str = ""
    secret_name: str = ""
    claim_name: str = ""
    sources: tuple[_Projection, ...] | None = None


_decode_source = msgspec.json.Decoder(_Source).decode
_NAMES_NOTHING = {"name", "emptyDir", "hostPath", "downwardAPI"}


class PodSpec(Wire, frozen=True):
    containers: tuple[_Container, ...] | None = None
    init_containers: tuple[_Container, ...] = ()
    ephemeral_containers: tuple[_Container, ...] = ()
    image_pull_secrets: tuple[Named, ...] = ()
    volumes: tuple[dict[str, msgspec.Raw], ...] = ()

    def report(self, by: Referrer, found: References, texts: list[str]) -> None:
        """Adds to `texts` whatever may hold a name."""
        given: list[str] = []
        for container in (*(self.containers or ()), *self.init_containers, *self.ephemeral_containers):
            container.report(by, found, given)
        texts += given
        if (joined := " ".join(given)) and ("/" in joined or "_" in joined):
            keys = _QUALIFIED_KEY.findall(joined.encode())
            found.labels(by, {key for key in keys if not key.startswith(_COMMON_KEYS)})
        for secret in self.image_pull_secrets:
            found.name(by, SECRETS, secret.name)
        for volume in self.volumes:
            for kind, source in volume.items():
                if kind not in _NAMES_NOTHING:
                    _report_volume(by, found, kind, source)
                if kind == "ephemeral":
                    own_name = msgspec.json.decode(volume["name"], type=str)
                    found.name(by, CLAIMS, f"{by.name}-{own_name}")


def _report_volume(by: Referrer, found: References, kind: str, source: msgspec.Raw) -> None:
    if kind == "projected":
        for projection in _decode_source(source).sources or ():
            _either(by, found, projection.config_map, projection.secret)
    elif kind == "configMap":
        found.name(by, CONFIG_MAPS, _decode_source(source).name)
    elif kind == "secret":
        found.name(by, SECRETS, _decode_source(source).secret_name)
    elif kind == "persistentVolumeClaim":
        found.name(by, CLAIMS, _decode_source(source).claim_name)
    else:  # a driver's options can name anything, and so can a kind of volume that is yet to be invented
        found.mention(by, words_of(bytes(source)))


def _either(by: Referrer, found: References, config_map: Named | None, secret: Named | None) -> None:
    if config_map:
        found.name(by, CONFIG_MAPS, config_map.name)
    if secret:
        found.name(by, SECRETS, secret.name)
