"""Every feature behind the service's own routes, for the commands that can afford to import them."""

import contextlib
import dataclasses
import json
import re
from typing import Any

import httpx
from pydantic import ValidationError

from app.api.factory import create_app
from app.api.reviewer import Caller, Reviewer
from app.apps.external.prober import Connector
from app.apps.index import WORKLOAD_KINDS
from app.assembly import Assembly
from app.cache import kinds
from app.cache.store import CATCH_UP
from app.cleanup.models import CleanupRequest
from app.cleanup.rule import KubeRule, Rule
from app.common.models import DNS_LABEL
from app.config import Config
from app.drain.service import DrainService
from app.events.event import Events
from app.history.config import HistoryConfig
from app.kube.resources import GROUP
from app.kube.reviews import User
from app.local.cache import selections_in
from app.local.engine import LocalEngine, NeedsService
from app.local.notes import MOST_NAMED, Claim, Undo
from app.local.scope import FORECAST
from app.maintenance.config import BUILT_IN_ACTIONS
from app.maintenance.models import IN_PROGRESS, Maintenance, MaintenanceNode, MaintenanceRequest
from app.operations.models import Operation

# These find their evidence in an object's own namespace. Any other rule's may be anywhere.
_STAY_IN_NAMESPACE = {"finishedPods", "finishedJobs", "oldReplicaSets", "stuckPods"}
_RECORDS_NEEDED = {"idle": "idle leases", "unregisteredApps": "registry of apps"}


class _Person(Reviewer):
    name = ""

    async def identify(self, authorization: str | None, peer: tuple[str, int] | None) -> Caller:
        return Caller(User(self.name), b"")


class LocalAssembly(LocalEngine, Assembly):
    def build(self) -> DrainService:
        self.events = Events()  # standard output is the command's, and the person may not write Events
        person = _Person(self.client, 1, self.clock, enabled=False)
        person.name = self.around.notes.user
        config = Config(history=HistoryConfig(enabled=False))  # its store is the service's alone to write
        self._services = dataclasses.replace(self.services(config, "", None, Connector()), reviewer=person)
        self._routes = httpx.ASGITransport(create_app(self._services))
        return self._services.drains

    async def note(self, operation: Operation) -> None:
        if isinstance(operation, Maintenance):
            await self.around.notes.write(operation.id, _claims_of(operation))
        else:
            await super().note(operation)

    async def answer(self, request: httpx.Request) -> httpx.Response:
        with contextlib.suppress(ValidationError):  # the route refuses it, in its own words
            await self._prepare(request)
        url = request.url.copy_with(scheme="http", host="localhost", port=None)
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        forwarded = httpx.Request(request.method, url, headers=headers, content=request.content)
        return await self._routes.handle_async_request(forwarded)

    async def _prepare(self, request: httpx.Request) -> None:
        """Read what the route will look at."""
        match request.url.path.split("/")[2:]:
            case ["cleanups"]:
                self._prepare_cleanup(CleanupRequest.model_validate(json.loads(request.content)))
            case ["cleanups", preview, "apply"]:
                self._require_no_undo((await self._services.cleanups.store.get(preview)).rule)
            case ["maintenances"] | ["maintenances", "plan"] as parts:
                await self._prepare_roll(
                    MaintenanceRequest.model_validate(json.loads(request.content)), len(parts) > 1
                )
            case ["blockers"]:
                await self.scope.everything()
                needed = (*FORECAST, kinds.DAEMON_SETS)
                await self.scope.require(part for kind in needed for part in self.cache.read(kind))
            case ["nodes", *_]:
                await self.scope.require([*self.cache.read(kinds.NODES), *self.cache.read(kinds.PODS)])
            case ["apps"]:
                await self._prepare_apps(request.url.params.get("tenant", ""), in_detail=False)
            case ["tenants", tenant, "apps", _]:
                await self._prepare_apps(tenant, in_detail=True)

    def _prepare_cleanup(self, request: CleanupRequest) -> None:
        rule = request.rule
        if rule is None:
            raise NeedsService(
                "Reapers are part of the service's configuration. Give the rule itself instead."
            )
        if rule.type in _RECORDS_NEEDED or not isinstance(rule, KubeRule):
            needed = _RECORDS_NEEDED.get(rule.type, "connection to the cloud")
            raise NeedsService(f"The rule {rule.type} needs the service, which has the {needed}.")
        if not request.dry_run:
            self._require_no_undo(rule)
        elif why := _why_no_undo(rule):
            self.around.say(why)
        looks_elsewhere = (
            rule.evidence() or rule.optional_evidence()
        ) and rule.type not in _STAY_IN_NAMESPACE
        if not looks_elsewhere and "" not in rule.places():
            self.cache.namespaces = rule.places()

    def _require_no_undo(self, rule: Rule) -> None:
        if why := _why_no_undo(rule):
            raise NeedsService(f"Nothing was deleted. {why}")

    async def _prepare_roll(self, request: MaintenanceRequest, is_plan: bool) -> None:
        if request.action not in BUILT_IN_ACTIONS:
            raise NeedsService("Actions are part of the service's configuration. Use --exec, or the service.")
        await self.scope.require(self.cache.read(kinds.NODES), "To keep to its limits, a maintenance")
        names = await self.scope.names(request)
        await self.scope.drain(names, request.drain, thorough=True)
        if not is_plan:
            await self.leftovers.undo(self.leftovers.killed_on(names))
            await self.cluster.nodes.until(lambda: not self.leftovers.killed_on(names), CATCH_UP)

    async def _prepare_apps(self, tenant: str, *, in_detail: bool) -> None:
        assert self._services.apps
        index, cache = self._services.apps.index, self.cache
        if not index.registry.fresh:
            self.around.say("Registrations, external apps and incidents are left out: they need the service.")
        for store in cache.stores.values():
            store.is_complete |= store.kind.resource.group == GROUP or store is index.own_slices
        places = [tenant] if re.fullmatch(DNS_LABEL, tenant) else []
        parts: dict[str, list[Any]] = {
            name: cache.read(store.kind, selections_in(store.kind, places))
            for name, store in index.members.items()
            if in_detail or name in ("Pod", *WORKLOAD_KINDS)
        }
        await self.scope.refused(part for some in parts.values() for part in some)
        needed = ("Pod", "Deployment", "StatefulSet", "ReplicaSet")
        await self.scope.require(part for name in needed for part in parts[name])


def _why_no_undo(rule: Rule) -> str | None:
    if not (isinstance(rule, KubeRule) and rule.undo_for):
        return None
    return (
        "This rule promises an undo (undoFor), and local mode has nowhere to save what it deletes. "
        "Use the service, or add --set undoFor=0 to delete for good."
    )


def _claims_of(maintenance: Maintenance) -> dict[str, Claim]:
    """A node that waits may have its taint. One under its action stays cordoned, as it does at a cancel."""
    entries = [each for each in maintenance.nodes if each.state in ("queued", *IN_PROGRESS)]
    undo = Undo(nodes=[each.name for each in maintenance.nodes[:MOST_NAMED]]).model_dump_json()

    def claim(entry: MaintenanceNode) -> Claim:
        # The drains of one turn differ only in the number at the end of their ids.
        lifts = f"{entry.drain.rpartition('-')[0]}-" if entry.drain and entry.state != "acting" else ""
        return Claim(entry.state in IN_PROGRESS, lifts, undo)

    return {} if maintenance.finished else {entry.name: claim(entry) for entry in entries}
