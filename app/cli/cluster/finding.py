"""Whether the cluster has Caretaker, and which pods serve it."""

import asyncio
import json
from dataclasses import dataclass
from urllib.parse import urlencode

from app.cli.errors import CommandError, Json
from app.kube.errors import Rejected, Unreachable
from app.kube.resources import CRDS, GROUP
from app.kube.transport import Transport

PATIENCE = 10.0
DEFAULT_NAMESPACE = "caretaker-system"
_LABEL = "app.kubernetes.io/name=caretaker"
_PORT = "api"
_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# The chart sets the first. On the first release's CRDs, Helm has set the second.
_NAMESPACE_ANNOTATIONS = (f"{GROUP}/namespace", "meta.helm.sh/release-namespace")


@dataclass(frozen=True)
class Installed:
    namespace: str
    name: str
    selector: str
    target_port: int | str
    scheme: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


async def ask(api: Transport, path: str, body: Json | None = None, *, names_only: bool = False) -> Json:
    accept = _METADATA if names_only else "application/json"
    try:
        async with asyncio.timeout(PATIENCE):
            if body:
                headers = (("Accept", accept), ("Content-Type", "application/json"))
                content = (await api.write("POST", path, headers, json.dumps(body).encode())).body
            else:
                async with api.open(path, accept) as response:
                    content = await response.read()
        answer: Json = json.loads(content)
        return answer
    except TimeoutError:
        raise Unreachable(f"no answer came in {PATIENCE:g}s") from None
    except ValueError as error:
        raise Unreachable(f"the answer could not be read: {error}") from None


async def find_service(api: Transport, named: str | None) -> Installed | None:
    """None means that there is none. Where that is not certain, it raises.

    The Service gets the person's token, and any tenant can label a Service. So only one namespace is trusted:
    the one that the person names, or that a CRD names, or else the default.
    """
    if not named and not await _has_crds(api):
        return None
    recorded = named or await _recorded_namespace(api)
    namespace = recorded or DEFAULT_NAMESPACE
    if found := await _services(api, namespace):
        return found[0]
    if named:
        raise CommandError(f"The namespace {named} has no Service of Caretaker's. Check --service-namespace.")
    if not recorded and (others := await _services(api, None)):
        raise CommandError(
            f"The Service {others[0]} is labelled as Caretaker's, but nothing confirms that, and it would get your "
            f"token. If you trust it, add --service-namespace {others[0].namespace}. Otherwise add --local."
        )
    return None  # the CRDs outlast an uninstall


async def ready_pods(api: Transport, service: Installed) -> dict[str, int]:
    """The port of each, by name."""
    query = urlencode({"labelSelector": service.selector})
    pods = (await ask(api, f"/api/v1/namespaces/{service.namespace}/pods?{query}"))["items"]
    ports = {pod["metadata"]["name"]: _port(pod, service.target_port) for pod in pods if _is_ready(pod)}
    return {name: port for name, port in ports.items() if port}


def lacks_right(what: str) -> CommandError:
    return CommandError(
        f"You may not {what}. Ask to be named in rbac.operators or rbac.viewers of Caretaker's chart, "
        "or add --local to do the work with your own rights."
    )


async def _has_crds(api: Transport) -> bool:
    """Every user may ask this, so a cluster without Caretaker takes no right to recognise."""
    try:
        return bool((await ask(api, f"/apis/{GROUP}/v1")).get("resources"))
    except Rejected as error:
        if error.status != 404:
            raise
        return False


async def _recorded_namespace(api: Transport) -> str | None:
    try:
        annotations = (await ask(api, CRDS.path("", f"drains.{GROUP}")))["metadata"].get("annotations", {})
    except Rejected as error:
        if error.status not in (403, 404):
            raise
        return None
    return next((annotations[key] for key in _NAMESPACE_ANNOTATIONS if key in annotations), None)


async def _services(api: Transport, namespace: str | None) -> list[Installed]:
    path = f"/api/v1/namespaces/{namespace}/services" if namespace else "/api/v1/services"
    try:
        services = (await ask(api, f"{path}?{urlencode({'labelSelector': _LABEL})}"))["items"]
    except Rejected as error:
        if error.status != 403:
            raise
        place = f"the namespace {namespace}" if namespace else "all namespaces"
        raise lacks_right(
            f"list Services in {place}, to find the Caretaker whose CRDs this cluster has"
        ) from error
    return [
        Installed(
            service["metadata"]["namespace"],
            service["metadata"]["name"],
            ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items()),
            port["targetPort"],
            "https" if port.get("appProtocol") == "https" else "http",
        )
        for service in services
        for port in service["spec"].get("ports", [])
        if port.get("name") == _PORT and service["spec"].get("selector")
    ]


def _is_ready(pod: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def _port(pod: Json, target: int | str) -> int | None:
    ports = (port for container in pod["spec"]["containers"] for port in container.get("ports", []))
    named = (port["containerPort"] for port in ports if port.get("name") == target)
    return target if isinstance(target, int) else next(named, None)
