"""A loopback stand-in for Azure Resource Manager, which the real SDK talks to."""

import asyncio
import functools
import re
import ssl
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from aiohttp import ClientSession, TCPConnector, web
from azure.core.credentials import AccessToken

from app.cloud import azure
from tests.support.loopback import https_server

SUBSCRIPTION = "0a1b2c3d-0000-4000-8000-00000000abcd"
ROOT = f"/subscriptions/{SUBSCRIPTION}"
OURS = {"caretaker-cluster": "prod"}
PAGE = 3
_TOKEN = "fixed-token"
_LIST = re.compile(
    rf"({ROOT}(?:/resourcegroups/[^/]+)?)/(?:providers/microsoft.compute/)?"
    "(resourcegroups|virtualmachines|virtualmachinescalesets)"
)


class FixedCredential:
    async def get_token(self, *_, **__):
        return AccessToken(_TOKEN, int(time.time()) + 3600)

    async def close(self):
        pass


def error(status, code, **headers):
    return web.json_response({"error": {"code": code, "message": "Refused."}}, status=status, headers=headers)


def machine_id(name, group="Nodes", scale_set=None):
    parent = f"/virtualMachineScaleSets/{scale_set}" if scale_set else ""
    return f"{ROOT}/resourceGroups/{group}/providers/Microsoft.Compute{parent}/virtualMachines/{name}"


async def hang(_):
    await asyncio.Event().wait()


class Arm:
    def __init__(self):
        self.url = None
        self.resources = {}  # by id in lower case
        self.requests = []
        self.deletes = []  # names, one for each DELETE received
        self.fault = None  # takes a request, and returns a response in place of the real one, or None
        self.undeletable = set()  # names whose deletion is accepted and then fails
        self.held = set()  # names whose deletion stays in progress
        self._operations = []

    def config(self, **rules):
        """A configuration with an armed, quick reaper for each rule."""
        return {
            "cloud": {
                "provider": "azure",
                "clusterId": "prod",
                "subscriptionId": SUBSCRIPTION.upper(),
                "endpoint": self.url,
            },
            "apps": {"enabled": False},
            "reapers": [
                {"name": name, "armed": True, "every": "200ms", "rule": rule} for name, rule in rules.items()
            ],
        }

    def add_group(self, name, tags=OURS, **fields):
        return self._add(f"{ROOT}/resourceGroups/{name}", "resourcegroups", tags, {}, **fields)

    def add_machine(self, name, tags=OURS, *, group="Nodes", age=7200, **properties):
        created = datetime.now(UTC) - timedelta(seconds=age)
        properties["timeCreated"] = created.strftime("%Y-%m-%dT%H:%M:%S.%f9+00:00")  # Azure has seven digits
        return self._add(machine_id(name, group), "virtualmachines", tags, properties)

    def add_scale_set(self, name, *members, group="Nodes"):
        for member in members:
            self._add(machine_id(member, group, name), "members", OURS, {})
        path = f"{ROOT}/resourceGroups/{group}/providers/Microsoft.Compute/virtualMachineScaleSets/{name}"
        return self._add(path, "virtualmachinescalesets", OURS, {})

    def names(self, kind):
        return {body["name"] for each, body in self.resources.values() if each == kind}

    def _add(self, path, kind, tags, properties, **fields):
        body = {"id": path, "name": path.rpartition("/")[2], "location": "westeurope", **fields}
        body["properties"] = {"provisioningState": "Succeeded", **properties}
        self.resources[path.lower()] = kind, body | ({"tags": tags} if tags else {})
        return path

    async def handle(self, request):
        path = request.path.lower()
        self.requests.append((request.method, path))
        if request.method == "DELETE":
            self.deletes.append(request.path.rpartition("/")[2])
        if self.fault and (reply := self.fault(request)) is not None:
            return await reply if asyncio.iscoroutine(reply) else reply
        if request.headers.get("Authorization") != f"Bearer {_TOKEN}":
            return error(401, "AuthenticationFailed")
        if "api-version" not in request.query:
            return error(400, "MissingApiVersionParameter")
        if not path.startswith(f"{ROOT}/"):
            return error(404, "SubscriptionNotFound")
        if "/operations/" in path:
            return self._poll(self._operations[int(path.rpartition("/")[2])], request)
        if listed := _LIST.fullmatch(path):
            return self._page(request, *listed.groups())
        if path not in self.resources:
            return self._missing(path)
        if request.method == "DELETE":
            return self._accept_deletion(path)
        return web.json_response(self.resources[path][1])

    def _page(self, request, scope, kind):
        """The token is the last id served, so that deletions between pages hide nothing."""
        last = bytes.fromhex(request.query.get("$skiptoken", "")).decode()
        rest = sorted(
            path
            for path, (each, _) in self.resources.items()
            if each == kind and path.startswith(f"{scope}/") and path > last
        )
        page = {"value": [self.resources[path][1] for path in rest[:PAGE]]}
        if rest[PAGE:]:
            page["nextLink"] = str(request.url.update_query({"$skiptoken": rest[PAGE - 1].encode().hex()}))
        return web.json_response(page)

    def _missing(self, path):
        if "/".join(path.split("/")[:5]) not in self.resources:
            return error(404, "ResourceGroupNotFound")
        if "/virtualmachinescalesets/" not in path:
            return error(404, "ResourceNotFound")
        has_parent = path.rpartition("/virtualmachines/")[0] in self.resources
        return error(404, "NotFound" if has_parent else "ParentResourceNotFound")

    def _accept_deletion(self, path):
        kind, body = self.resources[path]
        body["properties"]["provisioningState"] = "Deleting"
        link = f"{self.url}{ROOT}/operations/{len(self._operations)}?api-version=2024-01-01"
        self._operations.append({"path": path, "kind": kind, "body": body, "polls": 0})
        header = "Location" if kind == "resourcegroups" else "Azure-AsyncOperation"
        return web.Response(status=202, headers={header: link})

    def _poll(self, operation, request):
        """A group's deletion speaks through status codes, and a machine's through a body."""
        operation["polls"] += 1
        body, is_group = operation["body"], operation["kind"] == "resourcegroups"
        if operation["polls"] < 3 or body["name"] in self.held:
            waiting = web.Response(status=202, headers={"Location": str(request.url)})
            return waiting if is_group else web.json_response({"status": "InProgress"})
        if body["name"] in self.undeletable:
            body["properties"]["provisioningState"] = "Succeeded" if is_group else "Failed"
            failed = {"status": "Failed", "error": {"code": "InternalExecutionError", "message": "It broke."}}
            return error(409, "ResourceGroupDeletionBlocked") if is_group else web.json_response(failed)
        for path in [each for each in self.resources if f"{each}/".startswith(f"{operation['path']}/")]:
            del self.resources[path]
        return web.Response() if is_group else web.json_response({"status": "Succeeded"})


@asynccontextmanager
async def simulated_azure(sandbox, monkeypatch):
    """With a fixed token in place of the credential chain, which would try a metadata address."""
    # Given only a file of authorities, the SDK would make a TLS context and a connection for each request.
    connector = TCPConnector(ssl=ssl.create_default_context(cafile=sandbox.ca_file))
    session = ClientSession(connector=connector, auto_decompress=False)
    options = {
        "session": session,
        "session_owner": False,
        "use_env_settings": False,
        "retry_backoff_factor": 0,
    }
    provider = functools.partial(azure.Azure, credential=FixedCredential(), poll_every=0.02, **options)
    monkeypatch.setattr(azure, "Azure", provider)
    arm = Arm()
    arm.add_group("Nodes", tags=None)
    async with https_server(sandbox, arm.handle) as arm.url, session:
        yield arm
