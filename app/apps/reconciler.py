"""The leader's work for external apps: one task each, which probes the targets and writes the objects."""

import asyncio
import contextlib
import functools
from typing import Any

import structlog

from app.apps.external.models import External, Probe, parse_external
from app.apps.external.objects import MANAGED_BY, Endpoint, ExternalService, service_spec, wanted_slices
from app.apps.external.prober import OutOfBounds, Prober
from app.apps.index import AppIndex, AppKey
from app.cache import live
from app.cache.cache import staleness
from app.cache.records.base import R, Record
from app.cache.records.registry import Registration, record_name
from app.cache.store import Store
from app.common.tasks import Backoff, Signal, Tasks
from app.events.event import Actor, Events
from app.kube.client import KubeClient
from app.kube.errors import Conflict, KubeError, ObjectMissing
from app.kube.resources import SERVICES, manifest

log = structlog.get_logger()


class ExternalReconciler:
    def __init__(self, index: AppIndex, client: KubeClient, prober: Prober, events: Events) -> None:
        client = client.bulk()  # hundreds of apps at once must not hold up the callers' access checks
        actor = Actor(events, "caretaker", "externalApp")
        self._new_app = functools.partial(_ExternalApp, index, client, prober, actor)
        self._index = index
        self._stores: tuple[Store[Any], ...] = (index.registry, index.own_services, index.own_slices)

    async def run(self) -> None:
        """Restart an app's task whenever its registration changes, so that probes follow the targets."""
        changed = Signal()
        running: dict[AppKey, _ExternalApp] = {}

        def on_change(old: Record | None, new: Record | None) -> None:
            if not any(_concerns_an_external_app(record) for record in (old, new)):
                return  # there may be 50,000 other registrations, and each wake-up reads them all
            changed()
            if (record := new or old) and (app := running.get(self._index.external_key(record))):
                app.changed()

        with contextlib.ExitStack() as stack:
            for store in self._stores:
                stack.enter_context(store.subscribed(on_change, changed))
            async with Tasks() as tasks:
                while True:
                    if not staleness(*self._stores):
                        await self._adjust(running, tasks)
                    await changed.wait()

    async def _adjust(self, running: dict[AppKey, "_ExternalApp"], tasks: Tasks) -> None:
        wanted = self._wanted()
        for key, app in list(running.items()):
            if key not in wanted or wanted[key] != app.stored:
                running.pop(key).task.cancel()
                await asyncio.wait([app.task])
        for key in wanted.keys() - running.keys():
            running[key] = app = self._new_app(key, wanted[key])
            app.task = tasks.supervise(f"external app {'/'.join(key)}", app.run)

    def _wanted(self) -> dict[AppKey, bytes | None]:
        """None stands for objects of ours whose app is no longer external."""
        index = self._index
        left_over = dict.fromkeys(map(index.external_key, (*index.own_services, *index.own_slices)))
        return left_over | {
            (entry.tenant, entry.id): entry.external
            for entry in index.registry
            if entry.external and not entry.unreadable
        }


def _concerns_an_external_app(record: Record | None) -> bool:
    return bool(record.external) if isinstance(record, Registration) else record is not None


class _ExternalApp:
    task: asyncio.Task[None]

    def __init__(
        self,
        index: AppIndex,
        client: KubeClient,
        prober: Prober,
        actor: Actor,
        key: AppKey,
        stored: bytes | None,
    ) -> None:
        self._actor = actor
        self.changed = Signal()
        self._tenant, self._id = self._key = key
        self.stored = stored
        self._index = index
        self._client = client
        self._prober = prober
        self._labels = {index.config.id_label: self._id, MANAGED_BY: index.own_namespace}
        self._unprobed: dict[Endpoint, str] = {}
        self._down: set[Endpoint] = set()
        self._is_confirmed = False

    async def run(self) -> None:
        # A spec that is not valid gives None too, but `_remove` deletes nothing while one is stored.
        external, backoff = parse_external(self.stored), Backoff(0.2, 30)
        async with Tasks() as probes:
            if external and external.probe:
                # What the last leader found stands until a probe says otherwise.
                self._down = {each for each, ready in self._index.readiness(self._key).items() if not ready}
                for endpoint in external.endpoints:
                    probe = functools.partial(self._probe, endpoint, external.probe)
                    probes.supervise(f"probe {endpoint[0]}", probe)
            while True:
                pause, problems = None, []
                try:
                    await (self._reconcile(external) if external else self._remove())
                    backoff.reset()
                except KubeError as error:
                    pause = backoff.next()
                    problems = [f"Its Service or EndpointSlices could not be kept: {error}"]
                try:
                    await self._report([*problems, *sorted(set(self._unprobed.values()))][:10])
                except KubeError as error:
                    log.warning("could not store an external app's warnings", why=str(error))
                    pause = pause or backoff.next()
                await self.changed.wait(pause)

    async def _probe(self, endpoint: Endpoint, probe: Probe) -> None:
        failures = 0
        while True:
            before = (endpoint in self._down, self._unprobed.get(endpoint))
            try:
                failures = 0 if await self._prober.passes(*endpoint, probe) else failures + 1
                self._unprobed.pop(endpoint, None)
                if failures >= probe.failure_threshold:
                    self._down.add(endpoint)
                elif not failures:
                    self._down.discard(endpoint)
            except OutOfBounds as refusal:
                self._unprobed[endpoint] = str(refusal)
            if before != (endpoint in self._down, self._unprobed.get(endpoint)):
                self.changed()
            await asyncio.sleep(probe.period)

    async def _reconcile(self, external: External) -> None:
        if not await self._confirm(external):
            return  # the cache is behind, and wakes or replaces this task when it has caught up
        service = await self._reconcile_service(external)
        slices = self._index.own_slices
        present = {record.name: record for record in slices.indexed("service", self._key)}
        failure = None
        for name, wanted in wanted_slices(self._id, external, self._down).items():
            existing, body = present.pop(name, None), wanted.body(name, service, self._labels)
            if (
                existing is None
                or existing.readiness != wanted.readiness
                or service.uid not in (o.uid for o in existing.owners)
                or not self._is_labelled(existing)
            ):
                try:
                    await self._write(slices, existing, body)
                except KubeError as error:  # the other slices must still follow their targets
                    failure = failure or error
        for leftover in present.values():
            await self._delete(slices, leftover, "its target was removed")
        if failure:
            raise failure

    async def _confirm(self, external: External) -> bool:
        """An earlier leader may have written newer targets. Once is enough, as only the leader writes them."""
        if not self._is_confirmed:
            stored = await self._read_registration()
            self._is_confirmed = stored is not None and parse_external(stored.external) == external
        return self._is_confirmed

    async def _read_registration(self) -> Registration | None:
        index, cached = self._index, self._index.registration(self._key)
        name = cached.name if cached else record_name(*self._key)  # one applied by hand may have any name
        return await live.read_one(self._client, index.registry.kind, index.own_namespace, name)

    def _is_labelled(self, record: Record) -> bool:
        return self._labels.items() <= record.labels.items()

    async def _reconcile_service(self, external: External) -> ExternalService:
        services = self._index.own_services
        existing = services.get(self._tenant, self._id)
        if existing and existing.serves(external) and self._is_labelled(existing):
            return existing
        body = manifest(SERVICES, self._id, spec=service_spec(external))
        body["metadata"]["labels"] = self._labels
        return await self._write(services, existing, body)

    async def _write(self, store: Store[R], existing: R | None, body: dict[str, Any]) -> R:
        """Create what we lack and change only what is ours, so that nothing is ever taken over."""
        resource, metadata = store.kind.resource, body["metadata"]
        if existing:
            metadata["resourceVersion"] = existing.resource_version
            answer = await self._client.patch(resource.path(self._tenant, existing.name), body)
        else:
            try:
                answer = await self._client.create(resource.collection(self._tenant), body)
            except Conflict as error:
                raise KubeError(
                    f"the {resource.kind} {metadata['name']} exists, and Caretaker did not create it"
                ) from error
        written = live.record_from(store.kind, answer)
        await store.until_seen(written)
        return written

    async def _remove(self) -> None:
        index, stored = self._index, await self._read_registration()
        if stored is None or (stored.external is None and not stored.unreadable):
            for record in list(index.own_slices.indexed("service", self._key)):
                await self._delete(index.own_slices, record, "its app is no longer external")
            if service := index.own_services.get(self._tenant, self._id):
                await self._delete(index.own_services, service, "its app is no longer external")

    async def _delete(self, store: Store[R], record: R, why: str) -> None:
        if record.unreadable:
            raise KubeError(store.why_unreadable(record))
        resource = store.kind.resource
        with contextlib.suppress(ObjectMissing):
            await self._client.delete(
                resource.path(record.namespace, record.name), record.uid, record.resource_version
            )
            self._actor.report(
                "delete",
                kind=resource.kind,
                namespace=record.namespace,
                name=record.name,
                uid=record.uid,
                reason=why,
                outcome="deleted",
            )
        await store.until_changed(record)

    async def _report(self, warnings: list[str]) -> None:
        registration: Registration | None = self._index.registration(self._key)
        if registration and list(registration.warnings) != warnings:
            await self._index.note(self._client, registration, {"warnings": warnings})
