"""Finding the cluster, and keeping its credentials current."""

import asyncio
import base64
import math
import os
import ssl
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import structlog

from app.common.clock import Clock
from app.common.problems import StartupError
from app.kube import kubeconfig
from app.kube.errors import Unreachable
from app.kube.exec_plugin import run_plugin
from app.kube.kubeconfig import Cluster, User
from app.kube.oidc import OidcLogin
from app.kube.proxies import proxy_for
from app.settings import is_loopback

log = structlog.get_logger()

REREAD_AFTER = 60.0  # token files and client certificates rotate without notice
RETRY_AFTER = 1.0
PLUGIN_TIMEOUT = 30.0
BROWSER_LOGIN_TIMEOUT = 300.0


@dataclass(frozen=True)
class Login:
    """What each request carries."""

    headers: list[tuple[str, str]]
    tls: ssl.SSLContext

    def acting_as(self, someone: Sequence[tuple[str, str]]) -> "Login":
        """Their headers replace any impersonation of the kubeconfig's, whose groups must not be added to theirs."""
        if not someone:
            return self
        own = [header for header in self.headers if not header[0].startswith("Impersonate-")]
        return Login([*own, *someone], self.tls)


@dataclass
class _Identity:
    authorization: str = ""
    certificate: bytes = b""  # with its key, as PEM
    lifetime: float = REREAD_AFTER


@dataclass(frozen=True)
class Person:
    """Someone at a terminal, with what they gave for kubectl's --context, --as and --as-group."""

    context: str | None = None
    as_user: str | None = None
    as_groups: Sequence[str] = ()


class Credentials:
    """They are read again when they expire or are refused, but never lead to another cluster."""

    def __init__(
        self, files: list[Path], strict_tls: bool, clock: Clock, person: Person | None = None
    ) -> None:
        self.source = os.pathsep.join(map(str, files)) or "the pod's service account"
        self.server = ""
        self.proxy: str | None = None
        self._files = files
        self._strict_tls = strict_tls
        self._clock = clock
        self._reloading: asyncio.Task[str | None] | None = None
        self._loaded_at = self._reload_at = -math.inf
        self._person = person
        self.context = person.context if person else None
        self._oidc: OidcLogin | None = None
        self._tls_material: object = None
        self._login: Login

    @classmethod
    async def find(
        cls, path: Path | None, strict_tls: bool = True, clock: Clock | None = None
    ) -> "Credentials":
        credentials = cls(kubeconfig_files(path), strict_tls, clock or Clock())
        if why := await credentials._reload():
            raise StartupError(f"{why}. Check KUBECONFIG, or CARETAKER_KUBECONFIG if it is set.")
        return credentials

    @classmethod
    async def of_person(cls, path: Path | None, person: Person) -> "Credentials":
        """As lenient about certificates as kubectl is."""
        credentials = cls(kubeconfig_files(path), False, Clock(), person)
        if person.context and not credentials._files:
            raise StartupError(f"there is no kubeconfig, and so no context named {person.context!r}")
        if why := await credentials._reload():
            raise StartupError(why)
        return credentials

    def current(self) -> Login:
        """Reloading begins early, so the old ones may still be good meanwhile. If not, a 401 says so."""
        if self._clock.monotonic() >= self._reload_at:
            self._start_reloading()
        return self._login

    async def renew(self, refused: Login) -> bool:
        """After a 401, say whether there is something newer to try."""
        if self._login is refused and self._clock.monotonic() - self._loaded_at > RETRY_AFTER:
            self._start_reloading()
        if self._login is refused and (reloading := self._reloading) and not reloading.done():
            await asyncio.wait([reloading])
            if not reloading.cancelled() and (why := reloading.result()):
                raise Unreachable(why)
        return self._login is not refused

    async def stop_reloading(self) -> None:
        if self._reloading:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])

    def _start_reloading(self) -> None:
        """In a task of its own: a slow plugin must not hold up a renewal of the Lease, or end at its deadline."""
        if self._reloading is None or self._reloading.done():
            self._reloading = asyncio.create_task(self._reload(), name="credentials")

    async def _reload(self) -> str | None:
        """Return why it failed, if it did."""
        lifetime, patience = RETRY_AFTER, BROWSER_LOGIN_TIMEOUT if self._person else PLUGIN_TIMEOUT
        try:
            async with self._clock.timeout(patience):
                lifetime = max(RETRY_AFTER, await self._load())
        except (ValueError, OSError, RecursionError) as error:
            late = isinstance(error, TimeoutError)
            cause = f"the login gave no answer in {patience:g}s" if late else str(error).rstrip(".")
            why = f"cannot load credentials from {self.source}: {cause}"
            if self.server:
                log.warning("keeping the credentials in use", why=why)
            return why
        finally:
            self._loaded_at = self._clock.monotonic()
            self._reload_at = self._loaded_at + lifetime
        return None

    async def _load(self) -> float:
        # The context is pinned: `kubectl config use-context` must not move us to another cluster.
        choice = kubeconfig.choose(self._files, self.context) if self._files else kubeconfig.service_account()
        cluster, proxy = choice.cluster, proxy_for(choice.cluster)
        if self.server and (cluster.server, proxy) != (self.server, self.proxy):
            raise ValueError(f"it now has another server or proxy than {self.server}; restart to follow it")
        authority = _file_or_data(cluster.certificate_authority, cluster.certificate_authority_data)
        # As with kubectl, no credential is sent over plain HTTP.
        encrypted = cluster.server.startswith("https:")
        identity = await self._identify(choice.user, cluster, authority) if encrypted else _Identity()
        user = choice.user
        if self._person and self._person.as_user:
            user = User(as_user=self._person.as_user, as_groups=list(self._person.as_groups))
        headers = impersonation(user.as_user, user.as_uid, user.as_groups, user.as_user_extra)
        if identity.authorization:
            headers.append(("Authorization", identity.authorization))
        nearby = not self._files or is_loopback(urlsplit(cluster.server).hostname or "")
        if cluster.disable_compression or nearby:
            headers.append(("Accept-Encoding", "identity"))  # nearby, compressing takes longer than sending
        if not all(value.isprintable() for _, value in headers):
            raise ValueError(
                "a token or an impersonated name holds a line break or another control character"
            )
        # Connections are pooled by their TLS context, so it is replaced only when it must be.
        material = authority, identity.certificate, cluster.insecure_skip_tls_verify, cluster.tls_server_name
        if material == self._tls_material:
            tls = self._login.tls
        else:
            tls = _tls_context(cluster, authority, identity.certificate, self._strict_tls)
        self._login, self._tls_material = Login(headers, tls), material
        self.server, self.proxy, self.context = cluster.server, proxy, choice.context
        return identity.lifetime

    async def _identify(self, user: User, cluster: Cluster, authority: bytes) -> _Identity:
        identity = _Identity()
        if certificate := _file_or_data(user.client_certificate, user.client_certificate_data):
            identity.certificate = certificate + b"\n" + _file_or_data(user.client_key, user.client_key_data)
        if user.token or user.token_file:
            identity.authorization = f"Bearer {_token(user)}"
        elif user.username:
            pair = base64.b64encode(f"{user.username}:{user.password}".encode())
            identity.authorization = f"Basic {pair.decode()}"
        elif user.auth_provider:
            if not self._oidc or self._oidc.config != user.auth_provider.config:
                self._oidc = OidcLogin(user.auth_provider.config)
            token, left = await self._oidc.token()
            identity.authorization, identity.lifetime = f"Bearer {token}", min(left, REREAD_AFTER)
        elif user.exec and not certificate:  # any fixed credential takes the plugin's place
            issued = await run_plugin(user.exec, cluster, authority)
            expiry = issued.expiration_timestamp
            identity = _Identity(
                issued.token and f"Bearer {issued.token}",
                f"{issued.client_certificate_data}\n{issued.client_key_data}".strip().encode(),
                self._clock.seconds_until(expiry.astimezone()) * 0.8 if expiry else math.inf,
            )
        return identity


def kubeconfig_files(path: Path | None) -> list[Path]:
    """With no file, the pod's service account is used."""
    named = str(path or os.environ.get("KUBECONFIG", ""))
    files = [Path(name).expanduser() for name in named.split(os.pathsep) if name]
    default = Path(os.path.expanduser("~/.kube/config"))
    if not files and (os.path.exists(default) or not os.environ.get("KUBERNETES_SERVICE_HOST")):
        files = [default]
    return files


def _token(user: User) -> str:
    """The file wins, since it is the one that rotates. `token` stands in while the file cannot be read."""
    try:
        token = user.token_file and Path(user.token_file).read_text().strip()
    except OSError:
        if not user.token:
            raise
        token = ""
    if not (token := token or user.token.strip()):
        raise ValueError(f"the token file {user.token_file} is empty")
    return token


def impersonation(
    user: str, uid: str, groups: Sequence[str], extra: Mapping[str, Sequence[str]]
) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user), ("Impersonate-Uid", uid)]
    headers = [(name, value) for name, value in headers if value]
    headers += [("Impersonate-Group", group) for group in groups]
    for key, values in extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='!#$&*+^`|')}", value) for value in values]
    return headers


def _file_or_data(file: str, data: str) -> bytes:
    return Path(file).read_bytes() if file else base64.b64decode(data)


class _NamedContext(ssl.SSLContext):
    """Applies `tls-server-name` on every route; the SOCKS connector ignores a request's own."""

    server_name = ""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **options)


def _tls_context(cluster: Cluster, authority: bytes, certificate: bytes, strict: bool) -> ssl.SSLContext:
    context = _NamedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = cluster.tls_server_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # kubectl trusts an intermediate authority too
    if strict and sys.version_info >= (3, 13):  # the default of these releases
        context.verify_flags |= ssl.VERIFY_X509_STRICT
    if cluster.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority or cluster.certificate_authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise ValueError("its certificate authority is not a certificate in PEM form") from None
    else:
        context.load_default_certs()
    if certificate:
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL reads a key only from a file
            file.write(certificate)
            file.flush()
            try:
                context.load_cert_chain(file.name, password="")  # without one, OpenSSL would prompt
            except ssl.SSLError:
                raise ValueError(
                    "its client certificate and key are not a matching, unencrypted pair"
                ) from None
    return context
