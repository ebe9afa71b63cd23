"""Creating the service's namespace and CRDs where they are missing."""

import contextlib
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import msgspec
import structlog
import yaml

from app.common.problems import StartupError
from app.kube.client import KubeClient, decode, until_done
from app.kube.errors import Conflict, KubeError, ObjectMissing, Rejected, Unreachable
from app.kube.resources import CRDS, GROUP, LEASES, NAMESPACES, Resource, manifest

log = structlog.get_logger()

_OPTIONAL = ("restores", "outboxes")  # of those in crds.yaml


class _Served(msgspec.Struct):
    name: str


class _ServedList(msgspec.Struct):
    resources: list[_Served]


def crds_text() -> str:
    return (resources.files(__package__) / "crds.yaml").read_text()


def crds() -> list[dict[str, Any]]:
    return list(yaml.load_all(crds_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


async def install(
    client: KubeClient, namespace: str, optional: Mapping[str, Callable[[], dict[str, Any]]]
) -> None:
    """Wait out an unreachable cluster, and raise `StartupError` for a right that is missing.

    `optional` makes, by plural, the CRDs of features that the service can start without.
    """
    required = {crd["spec"]["names"]["plural"]: crd for crd in crds()}
    wanted = {**optional, **{plural: required.pop(plural).copy for plural in _OPTIONAL}}

    async def attempt() -> None:
        if await _namespace_is_missing(client, namespace):
            await _create(client, NAMESPACES, manifest(NAMESPACES, namespace))
        served = await _served(client)
        missing = [crd for plural, crd in required.items() if plural not in served]
        for crd in missing:
            await _create(client, CRDS, crd)
        for plural in wanted.keys() - served:
            try:
                await _create(client, CRDS, wanted[plural]())
            except (StartupError, Rejected) as error:
                if isinstance(error, Rejected) and error.passing:
                    raise
                log.warning("a feature is off", feature=plural, why=str(error))
                del wanted[plural]
        if missing or wanted.keys() - served:
            raise Unreachable("the new CRDs are not served yet")

    def report(error: KubeError) -> None:
        if isinstance(error, Rejected) and error.status == 401:
            raise StartupError("the API server does not accept the service's credentials (401)")
        log.info("waiting for the cluster", why=str(error))

    await until_done(attempt, report)


async def _served(client: KubeClient) -> set[str]:
    # Discovery is open to everyone, so a service whose chart brought the CRDs needs no right on them.
    try:
        return {entry.name for entry in decode(await client.get(f"/apis/{GROUP}/v1"), _ServedList).resources}
    except Rejected as error:
        if error.status != 404:
            raise
        return set()


async def _try_creating(client: KubeClient, namespace: str) -> None:
    """The answer to a dry run shows the namespace's state, without any right on namespaces."""
    with contextlib.suppress(Conflict):
        await client.create(f"{LEASES.collection(namespace)}?dryRun=All", manifest(LEASES, "caretaker"))


async def namespace_is_terminating(client: KubeClient, namespace: str) -> bool:
    try:
        await _try_creating(client, namespace)
    except Rejected as error:
        return "NamespaceTerminating" in error.causes
    return False


async def _namespace_is_missing(client: KubeClient, namespace: str) -> bool:
    try:
        await _try_creating(client, namespace)
    except ObjectMissing:
        return True
    except Rejected as error:
        if error.status != 403:
            raise
        raise StartupError(
            f"the service needs the right to create {LEASES.name} in the namespace {namespace}: {error.message}"
        ) from error
    return False


async def _create(client: KubeClient, resource: Resource, body: dict[str, Any]) -> None:
    name = body["metadata"]["name"]
    try:
        with contextlib.suppress(Conflict):  # another replica was quicker
            await client.create(resource.collection(), body)
            log.info("created", kind=resource.kind, name=name)
    except Rejected as error:
        if error.status != 403:
            raise
        raise StartupError(
            f"the {resource.kind} {name} is missing, and the service lacks the right to create {resource.name}. "
            "Grant that right, or create it beforehand."
        ) from error
