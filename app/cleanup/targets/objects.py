"""Kubernetes objects, listed and read from the cache."""

import contextlib
import functools
from collections.abc import AsyncIterator, Iterator, Mapping

from app.cache import live
from app.cache.confined import ConfinedStore
from app.cache.kinds import Kind, kind_of
from app.cache.records.base import Record
from app.cache.store import Store
from app.cleanup.items import UNKNOWN, Item
from app.cleanup.limits import Survey
from app.cleanup.namespaces import covers, inclusions, is_glob
from app.cleanup.rule import KubeRule
from app.cleanup.targets.base import NoEvidence, NotRemoved, ObjectCandidate, Observer, RuleDependencies
from app.cleanup.targets.deletion import ClusterTarget
from app.cleanup.verdicts import Witness
from app.cleanup.view import KindName, View, resolve, resolve_target
from app.common.tasks import in_slices
from app.kube.errors import KubeError, Rejected
from app.kube.resources import NAMESPACES
from app.kube.selectors import parse_selector

# Beyond these, a live list would cost what the cache is there to save.
_MOST_COMPARED_OBJECTS, _MOST_COMPARED_NAMESPACES = 2000, 10


class ObjectTarget(ClusterTarget):
    def __init__(self, rule: KubeRule, dependencies: RuleDependencies, observer: Observer) -> None:
        super().__init__(dependencies, observer)
        self.rule = rule
        self._is_named = functools.lru_cache(4096)(
            lambda name: covers(rule.namespaces, name, dependencies.own_namespace)
        )
        self._namespaces: Store[Record] | None = None  # watched only for a namespaceSelector

    async def open(self) -> None:
        rule, dependencies = self.rule, self.dependencies
        kinds = {name: await resolve_target(name, dependencies.discovery) for name in rule.targets()}
        evidence = [*rule.evidence(), *rule.optional_evidence()]
        kinds |= {name: await resolve(name, dependencies.discovery) for name in evidence}
        kinds = {name: kind.within(dependencies.own_namespace) for name, kind in kinds.items()}
        read = {kinds[name].resource for name in evidence}  # evidence can be in any namespace
        namespace = self._only_namespace(kinds) or ""
        narrow = [name for name, kind in kinds.items() if namespace and kind.resource not in read]
        kinds |= {name: dependencies.cache.narrowed(kinds[name], namespace) for name in narrow}
        shared = [name for name in rule.targets() if dependencies.cache.is_watching(kinds[name])]
        stores = {
            name: self.exit_stack.enter_context(dependencies.cache.watching(kind))
            for name, kind in kinds.items()
        }
        stores = {name: dependencies.confine(store) for name, store in stores.items()}
        # A rule that asks for an object in another namespace must fail, and not find that it is gone.
        guarded = {name: ConfinedStore(stores[name], namespace) for name in narrow}
        self.view = self.evidence = View(stores | guarded, self.graph, dependencies.app_id)
        self.graph.stores += dict.fromkeys(stores.values())
        self.stores = [stores[name] for name in (*rule.targets(), *rule.evidence())]
        self._optional = [stores[name] for name in rule.optional_evidence()]
        self.removable = {stores[name].kind.resource.name: stores[name] for name in rule.targets()}
        self._evidence_stores = [stores[name] for name in evidence]
        self._watched_earlier = [stores[name] for name in shared]
        for store in self.graph.stores:
            self.listen_to(store)
        if rule.namespace_selector:
            is_shared = dependencies.cache.is_watching(kind_of(NAMESPACES))
            store = self.exit_stack.enter_context(dependencies.cache.watching(kind_of(NAMESPACES)))
            self.exit_stack.enter_context(store.subscribed(self._on_namespace_change, self._on_freshness))
            self._namespaces = store
            self._watched_earlier += [store] if is_shared else []
            self.stores.append(store)
            self._evidence_stores.append(store)

    def _only_namespace(self, kinds: Mapping[KindName, Kind[Record]]) -> str | None:
        """A cleanup of one namespace need not list the whole cluster. Reapers last, so they share whole kinds."""
        places = self.rule.places()
        takes_namespaces = any(not kinds[name].resource.namespaced for name in self.rule.targets())
        if self.observer.period or takes_namespaces:
            return None
        return self.dependencies.namespace or (places[0] if len(places) == 1 else None)

    async def catch_up(self) -> None:
        """A watch that has just gone silent still counts as fresh, so a live list is compared with it."""
        self.require_evidence()
        for store in self._watched_earlier:
            for namespace in self._namespaces_to_compare(store):
                await self._compare(store, namespace)

    async def _compare(self, store: Store[Record], namespace: str | None) -> None:
        name = store.kind.resource.name
        try:
            has_caught_up = await live.has_caught_up(self.dependencies.client, store, namespace)
        except KubeError as error:
            if isinstance(error, Rejected) and error.status == 403:
                return  # a list that is forbidden says nothing against a running watch
            raise NoEvidence(f"Nothing is deleted while {name} cannot be listed: {error}") from error
        if not has_caught_up:
            raise NoEvidence(f"Nothing is deleted while the watch of {name} is behind a live list.")

    def _namespaces_to_compare(self, store: Store[Record]) -> list[str | None]:
        """None stands for all of them."""
        named = [own] if (own := self.dependencies.namespace) else inclusions(self.rule.namespaces)
        is_wide = len(named) > _MOST_COMPARED_NAMESPACES or any(map(is_glob, named))
        if is_wide or store.kind.namespace or not store.kind.resource.namespaced:
            return [None] if len(store) <= _MOST_COMPARED_OBJECTS else []
        size = sum(len(store.in_namespace(each)) for each in named)
        return [*named] if size <= _MOST_COMPARED_OBJECTS else []

    def covers(self, namespace: str) -> bool:
        if self._namespaces is None:
            return self._is_named(namespace)
        return self._covers_labelled(self._namespaces.get("", namespace))

    def _covers_labelled(self, namespace: Record | None) -> bool:
        if namespace is None or not self._is_named(namespace.name):
            return False
        return parse_selector(self.rule.namespace_selector).matches(namespace.labels)

    def scope_witnesses(self, candidate: ObjectCandidate) -> tuple[Witness, ...]:
        store, record = self._namespaces, candidate.subject
        if store is not None and (namespace := store.get("", record.namespace)):
            return (Witness(store.kind, namespace),)
        return ()

    def _on_namespace_change(self, old: Record | None, new: Record | None) -> None:
        if self._covers_labelled(old) == self._covers_labelled(new):
            return
        self.observer.wake()
        for store in self.removable.values() if self.rule.match_for else ():
            for record in store.in_namespace(old.name) if old else ():
                if record.uid in self.observer.sightings.since:
                    self.observer.sightings.interrupt(record.uid)

    async def candidates(self, survey: Survey) -> AsyncIterator[list[ObjectCandidate]]:
        for store in self._optional:
            await store.settled()
            if why := store.staleness:
                survey.warnings.append(
                    f"The rule does not look at {store.kind.resource.name}, because {why}."
                )
        lists = [store.lists for store in self.stores]
        for store in list(self.removable.values()):
            async for records in in_slices(self.in_scope(store)):
                yield [ObjectCandidate(store, each, self.view) for each in records if self.selects(each)]
        self.require_evidence()
        if lists != [store.lists for store in self.stores]:
            raise NoEvidence("The cache was listed again in the middle of a pass.")

    def in_scope(self, store: Store[Record]) -> Iterator[Record]:
        for namespace in store.table.namespaces():
            if not namespace or self.covers(namespace):
                yield from store.in_namespace(namespace)

    def selects(self, record: Record) -> bool:
        try:
            selected = self.rule.selects(record)
        except Exception:
            selected = True  # the pipeline meets the same error, and reports the object
        # A Namespace is selected by the labels of the very version that is judged.
        return selected and (
            self.covers(record.namespace) if record.namespace else self._covers_labelled(record)
        )

    async def read(self, item: Item, *, changed: bool = False) -> ObjectCandidate:
        store = self.removable.get(item.resource)
        if store is None:
            raise NotRemoved("kept", f"The rule cannot see {item.resource} now.", UNKNOWN)
        record = store.get(item.namespace, item.name)
        if changed:
            record = await live.read_one(self.dependencies.client, store.kind, item.namespace, item.name)
            if record and self.rule.match_for:  # the versions in between may hold a break in the match
                await store.until_seen(record)
        if record is None or record.uid != item.uid:
            raise NotRemoved("alreadyGone", "Another object has its name now." if record else "")
        if not record.terminating and not self.selects(record):
            raise NotRemoved("kept", "It no longer matches: the rule no longer selects it.")
        return ObjectCandidate(store, record, self.view)

    async def is_outdated(self) -> bool:
        for name in (*self.rule.targets(), *self.rule.evidence()):
            if isinstance(name, str) and not self.view[name].fresh:
                with contextlib.suppress(KubeError):
                    if await self.dependencies.discovery.resolve(name) != self.view[name].kind.resource:
                        return True
        return False

    def listen_to(self, store: Store[Record]) -> None:
        on_change = functools.partial(self._on_change, store)
        # An optional kind that fails again and again must not restart matchFor each time.
        on_freshness = self.observer.wake if store in self._optional else self._on_freshness
        self.exit_stack.enter_context(store.subscribed(on_change, on_freshness))

    def wakes_for(self, store: Store[Record]) -> bool:
        """Whether any change of this kind may change a verdict."""
        return store in self._evidence_stores

    def would_remove(self, store: Store[Record], record: Record) -> bool:
        return self.selects(record) and self.observer.would_remove(ObjectCandidate(store, record, self.view))

    def _on_freshness(self) -> None:
        self.observer.sightings.since.clear()
        self.observer.wake()

    def _on_change(self, store: Store[Record], old: Record | None, new: Record | None) -> None:
        self.notice_gone(old, new)
        name, sightings = store.kind.resource.name, self.observer.sightings
        if new is not None and not new.terminating:
            for uid in sightings.resting_on.pop((name, new.namespace, new.name), ()):
                sightings.interrupt(uid)
        if self.wakes_for(store):
            self.observer.wake()
        is_heeded = self.observer.period or self.rule.match_for  # a cleanup surveys only once
        if (
            is_heeded
            and name in self.removable
            and any(record and self.selects(record) for record in (old, new))
        ):
            self.observer.wake()
            if self.rule.match_for and old and new and not self.would_remove(store, new):
                sightings.interrupt(old.uid)
