"""Storing each app's history. Every replica reads it from its watch, and the leader writes it, slowly."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Iterator

import structlog
from pydantic import ValidationError

from app.apps.history import MOST_ENTRIES, History, incidents_of
from app.apps.index import AppIndex, AppKey
from app.apps.models import Incident, ScalingRecord
from app.apps.scaling_events import SCALING_EVENTS, Event
from app.cache import live
from app.cache.cache import Cache, staleness
from app.cache.records.base import Record
from app.cache.records.pods import Pod
from app.cache.records.registry import record_name
from app.common.models import DNS_LABEL
from app.common.tasks import Backoff, Signal, in_slices
from app.common.times import after, utcnow
from app.kube.client import KubeClient, retry_delay, until_done
from app.kube.errors import KubeError
from app.kube.resources import own_resource
from app.kube.selectors import LABEL_NAME
from app.records.cap import Cap
from app.records.documents import Document, documents, fields_of
from app.records.salvage import Unreadable, describe
from app.records.store import RecordStore

log = structlog.get_logger()

HISTORIES = own_resource("apphistories", "AppHistory")
WRITE_GAP = 0.25  # between any two writes, however many apps are crashing
MAX_HISTORIES = 10_000
_MOST_PENDING = 4 * MOST_ENTRIES  # for one app

Observation = Incident | ScalingRecord


class Recorder:
    def __init__(self, index: AppIndex, cache: Cache, client: KubeClient, retention: float) -> None:
        self.store = cache.watch(documents(HISTORIES, index.own_namespace))
        self._records = RecordStore(self.store, client)
        self._cap = Cap(self.store, "app histories", MAX_HISTORIES)
        self._events = {kind: cache.watch(events) for kind, events in SCALING_EVENTS.items()}
        self._index = index
        self._client = client
        self._retention = retention
        self._pending: dict[AppKey, list[Observation]] = {}
        self._noted = Signal()

    def document(self, key: AppKey) -> Document | None:
        return self._records.get(record_name(*key))

    def history(self, key: AppKey) -> History:
        document = self.document(key)
        return _parse(document) if document else History()

    async def record(self) -> None:
        self._pending.clear()
        backoff = Backoff(2 * WRITE_GAP, 10)
        with self._listening():
            # What happened while nobody led still shows in the pods and Events.
            async for pods in in_slices(self._index.pods):
                for pod in pods:
                    self._on_pod(None, pod)
            for kind, events in self._events.items():
                for event in events:
                    self._on_event(kind, None, event)
            while True:
                if not self._pending:
                    await self._noted.wait()
                    continue
                key = next(iter(self._pending))
                try:
                    pause = WRITE_GAP if await self._store(key) else 0
                    backoff.reset()
                except KubeError as error:
                    log.warning("could not store an app's history", why=str(error))
                    pause = retry_delay(error, backoff)
                await asyncio.sleep(pause)

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._index.pods.subscribed(self._on_pod))
            for kind, events in self._events.items():
                subjects = self._index.members[kind]
                stack.enter_context(events.subscribed(functools.partial(self._on_event, kind)))
                stack.enter_context(subjects.subscribed(functools.partial(self._on_subject, kind)))
            yield

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and (old is None or old.statuses is not new.statuses or old.labels is not new.labels):
            for incident in incidents_of(new):
                self._note(new, incident)

    def _on_event(self, kind: str, old: Event | None, new: Event | None) -> None:
        subject = new and self._index.members[kind].get(new.namespace, new.subject.name)
        if new and subject and (scaling := new.as_scaling_of(subject)):
            self._note(subject, scaling)

    def _on_subject(self, kind: str, old: Record | None, new: Record | None) -> None:
        """An Event can arrive before the object that it is about, or before that joins an app."""
        if new and (old is None or old.labels != new.labels):
            for event in self._events[kind].indexed("subject", (new.namespace, new.name)):
                self._on_event(kind, None, event)

    def _note(self, about: Record, observation: Observation) -> None:
        if app_id := self._index.id_of(about):
            pending = self._pending.setdefault((about.namespace, app_id), [])
            if observation not in pending[-8:]:
                pending.append(observation)
            if len(pending) > 2 * _MOST_PENDING:
                pending[:] = sorted(pending, key=lambda each: each.last_at)[-_MOST_PENDING:]
            self._noted()

    async def _store(self, key: AppKey) -> bool:
        await self.store.until(lambda: self.store.fresh)
        observations, document = self._pending.pop(key), self.document(key)
        try:
            history = self.history(key)
        except Unreadable as error:  # writing over it would lose its entries
            log.warning("could not store an app's history", why=str(error))
            return False
        before = history.model_copy()
        for observation in observations:
            if isinstance(observation, Incident):
                history.add_incident(observation)
            else:
                history.add_scaling(observation)
        if history == before:
            return False
        spec = {"tenant": key[0], "id": key[1]}
        status = history.model_dump(mode="json", exclude_defaults=True)
        try:
            await self._records.put(record_name(*key), document, spec=spec, status=status)
        except KubeError:
            self._pending[key] = observations + self._pending.get(key, [])
            raise
        await self._make_room()
        return True

    async def _make_room(self) -> None:
        """Delete the histories that have gone longest without a change."""
        while self._cap.exceeded and self.store.fresh:
            candidates = [document for document in self.store if not document.terminating]
            oldest = min(candidates, key=lambda each: each.revision, default=None)
            if oldest is None or not await self._records.delete(oldest):
                return

    async def expire(self) -> None:
        """Delete the history of an app that is forgotten, once its last entry is as old as the retention."""
        while True:
            await asyncio.sleep(min(self._retention, 3600))
            if not staleness(self.store, self._index.registry, *self._index.members.values()):
                for document in list(self.store):
                    try:
                        await self._expire(document)
                    except KubeError as error:
                        log.warning("could not expire an app's history", name=document.name, why=str(error))

    async def _expire(self, document: Document) -> None:
        spec = fields_of(document.spec) or {}
        tenant, app_id = spec.get("tenant"), spec.get("id")
        if isinstance(tenant, str) and isinstance(app_id, str) and self._index.get(tenant, app_id) is None:
            with contextlib.suppress(Unreadable):
                last_at = max(_parse(document).times(), default=document.created_at)
                if after(last_at, self._retention) < utcnow() and not await self._exists(tenant, app_id):
                    await self._records.delete(document)

    async def _exists(self, tenant: str, app_id: str) -> bool:
        """By live reads, because a silent watch would hide that the app is back."""
        index, client = self._index, self._client.bulk()
        if await live.read_one(client, index.registry.kind, index.own_namespace, record_name(tenant, app_id)):
            return True
        if not (re.fullmatch(DNS_LABEL, tenant) and re.fullmatch(LABEL_NAME, app_id)):
            return False  # the record was edited, and no object could be labelled so
        labelled = {"labelSelector": f"{index.config.id_label}={app_id}"}
        for store in index.members.values():
            records, _ = await live.read_all(client, store.kind, tenant, labelled)
            if any(map(index.id_of, records)):
                return True
        return False

    async def remember_deployments(self) -> None:
        """Store that a registered app has had a workload, which is what tells `closed` from `undeployed`."""
        while True:
            for app in [app for app in self._index if app.seen_deployed and app.registration]:
                if (entry := app.registration) and not entry.deployed:
                    note = functools.partial(self._index.note, self._client, entry, {"deployed": True})
                    await until_done(note, lambda e: log.warning("could not update an app", why=str(e)))
            await self._index.deployed.wait()


def _parse(document: Document) -> History:
    try:
        history = History.model_validate_json(document.status)
        if all(moment.tzinfo for moment in history.times()):
            return history
        fault = "a time has no zone"
    except ValidationError as error:
        fault = describe(error)
    raise Unreadable(
        f"The AppHistory {document.name} cannot be read ({fault}). Delete it to start a new one."
    )
