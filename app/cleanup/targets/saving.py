"""The pipeline's archive step: with `undoFor`, nothing is deleted unless that very version has been saved."""

import asyncio
import contextlib
import itertools
import textwrap
from collections.abc import AsyncIterator, Callable, Iterator

import structlog

from app.cache import live
from app.cache.freed import NOTHING, Freed, freed_by
from app.cache.graph import Entry, OwnerGraph
from app.cache.records.base import revision_of
from app.cache.records.pods import Pod
from app.cleanup.items import Item
from app.cleanup.namespaces import inclusions, is_glob
from app.cleanup.rule import KubeRule, Rule
from app.cleanup.targets.base import (
    Candidate,
    NoEvidence,
    NotRemoved,
    NotSaved,
    ObjectCandidate,
    RuleDependencies,
)
from app.cleanup.targets.copies import Reader, Whole, first_unread, is_remade
from app.cleanup.verdicts import Remove
from app.common.durations import format_duration
from app.common.times import after
from app.events.event import Actor
from app.history import models
from app.history.archive import Copy
from app.history.config import format_size
from app.history.models import HistoryOff, StoreFailed, StoreFull
from app.history.recorder import Recorder
from app.history.restores.manifests import is_custom
from app.kube.client import KubeClient
from app.kube.discovery import Discovery
from app.kube.errors import Conflict, KubeError, Rejected, WriteRefused
from app.kube.resources import CRDS, EVENT_NAMES, GROUP, NAMESPACES, SERVICES, Resource

log = structlog.get_logger()

_AT_ONCE = 500  # objects that are saved together, shortly before they are deleted
_BULK_BYTES = 16 << 20
_LARGEST = 32 << 20  # of one object with all that goes with it
_NO_COPY = "Nothing is deleted, because no copy can be saved for undoFor."
_HELD = "Another rule with undoFor is deleting it."
_CURE = "Grant the right to list them with the chart's value cleanups.readGroups, or name them in history.skipKinds"


def effects(graph: OwnerGraph, candidate: Candidate, verdict: Remove) -> tuple[str, Freed]:
    """The node that it is on, and what its deletion frees."""
    if not isinstance(candidate, ObjectCandidate):
        return "", NOTHING
    subject = candidate.subject
    going = [subject, *(each.record for each in graph.dependents(subject, orphan=verdict.orphan))]
    return subject.node if isinstance(subject, Pod) else "", freed_by(going)


class Saver:
    def __init__(self, rule: Rule, graph: OwnerGraph, dependencies: RuleDependencies) -> None:
        self.undo_for = rule.undo_for if isinstance(rule, KubeRule) else 0
        # A glob takes cluster-wide rights. Any other rule may be a team's, which gets only a share of the store.
        self._has_share = isinstance(rule, KubeRule) and not any(map(is_glob, inclusions(rule.namespaces)))
        self._graph = graph
        self._dependencies = dependencies
        self._one_namespace = asyncio.Lock()  # at a time, since each may fill much memory
        self._held_by_others: set[str] = set()
        # A rule with stages cannot come back to an object later, since its next stage needs that one gone.
        self._waits_in_line = bool(self.undo_for) and type(rule).stage is not Rule.stage

    def in_turns(self, items: list[Item]) -> Iterator[list[Item]]:
        """Stage by stage, and no more at a time than are saved together."""
        for _, group in itertools.groupby(sorted(items, key=lambda i: i.stage), lambda i: i.stage):
            while some := list(itertools.islice(group, _AT_ONCE if self.undo_for else None)):
                yield some

    @contextlib.asynccontextmanager
    async def holding(self, items: list[Item], on_wait: Callable[[str | None], None]) -> AsyncIterator[None]:
        """An object has one unsettled copy, which another rule would replace or release under a delete."""
        held = self._dependencies.being_saved
        awaited = None
        while self._waits_in_line and (first := next((item for item in items if item.uid in held), None)):
            if first is not awaited:
                awaited = first
                on_wait(f"{first}: {_HELD}")
            await self._dependencies.clock.sleep(0.2)
        if awaited:
            on_wait(None)
        free = {item.uid for item in items if self.undo_for and item.uid not in held}
        self._held_by_others = {item.uid for item in items if self.undo_for} - free
        held |= free
        try:
            yield
        finally:
            held -= free
            self._held_by_others = set()

    def why_wait(self, uid: str) -> str | None:
        return _HELD if uid in self._held_by_others else None

    def why_postpone(self, uid: str) -> str | None:
        """For a reaper between its removals, when it holds nothing itself."""
        is_held = self.undo_for and not self._waits_in_line and uid in self._dependencies.being_saved
        return _HELD if is_held else None

    def warnings(self, matches: list[tuple[ObjectCandidate, Remove]]) -> Iterator[str]:
        """What a preview can tell of the saves."""
        if not (self.undo_for and matches):
            return
        try:
            if refusal := self._recorder().space.store.refusal:
                raise NotSaved(f"{_NO_COPY} {self._shown(refusal)}")
            for candidate, verdict in matches if self._graph.forbidden else ():
                self._require_readable(candidate, self._along(candidate, verdict))
        except NotSaved as error:
            yield str(error)
        else:
            if self._graph.forbidden.difference(self._recorder().config.skip_kinds):
                yield "If an object owns one of a kind that Caretaker may not list, an undo does not bring that back."

    async def save_ahead(self, due: list[tuple[ObjectCandidate, Remove]], actor: Actor) -> None:
        """In few requests. What this misses, `saved` saves alone, or names the cause."""
        recorder, planned = self._recorder(), []
        for candidate, verdict in due:
            if not self._graph.is_namespace(candidate.subject):
                along = self._along(candidate, verdict)
                self._require_readable(candidate, along)
                if not _is_current(recorder.copy_of(candidate.uid), candidate, along, self.undo_for):
                    planned.append((candidate, verdict, along))
        reader = Reader(self._dependencies.client.bulk(), _BULK_BYTES, at_once=8)
        with contextlib.suppress(KubeError):
            await reader.read(e for top, _, along in planned for e in (Entry(top.store, top.subject), *along))
        shares: dict[str | None, list[Copy]] = {}
        for candidate, verdict, along in planned:
            own, uids = reader.found.get(candidate.uid), [each.record.uid for each in along]
            is_whole = all(uid in reader.found or uid in reader.absent for uid in uids)
            if own and own.version == candidate.subject.resource_version and is_whole:
                objects = [own, *(reader.found[uid] for uid in uids if uid in reader.found)]
                copy = self._copy(candidate, verdict, actor, objects, along)
                shares.setdefault(self._share(copy), []).append(copy)
        for share, copies in shares.items():
            with self._as_halt(), contextlib.suppress(StoreFull):  # some of them may still fit
                await recorder.save(copies, share)

    async def saved(
        self, candidate: ObjectCandidate, verdict: Remove, actor: Actor, client: KubeClient
    ) -> Copy | None:
        """The stored copy of exactly this version, if one is needed. `Conflict` means that the object has changed."""
        if not self.undo_for or verdict.scale_to is not None:
            return None
        along = self._along(candidate, verdict)
        self._require_readable(candidate, along)
        copy = self._recorder().copy_of(candidate.uid)
        if self._graph.is_namespace(candidate.subject):
            async with self._one_namespace:
                copy = await self._save(candidate, verdict, actor, client, along)
        elif not (copy and _is_current(copy, candidate, along, self.undo_for)):
            copy = await self._save(candidate, verdict, actor, client, along)
        if volumes := self._dependencies.volumes:
            for claim in copy.claims:
                try:
                    await volumes.retain(client, claim, copy.kept_until)
                except Rejected as error:
                    raise Rejected(error.status, self._shown(error.message)) from error
        return copy

    def _shown(self, why: object) -> str:
        """The server's words may name a dependent, a volume or the history's store, which a team may not see."""
        if self._dependencies.namespace is None:
            return str(why)
        log.warning("could not prepare an undo", namespace=self._dependencies.namespace, why=str(why))
        return "Caretaker's log says why."

    @contextlib.contextmanager
    def _as_halt(self) -> Iterator[None]:
        try:
            yield
        except StoreFull as error:
            raise NotSaved(f"{_NO_COPY} {error}") from error
        except (StoreFailed, HistoryOff) as error:
            raise NotSaved(f"{_NO_COPY} {self._shown(error)}") from error

    def deleting(self, copy: Copy | None) -> contextlib.AbstractContextManager[None]:
        if copy is None:
            return contextlib.nullcontext()
        if self._recorder().copy_of(copy.entry.uid) is not copy:
            raise NotRemoved("pending", "Its saved copy was replaced at the last moment.", retry=True)
        return self._recorder().deleting(copy, _is_refusal)

    def release(self, uid: str) -> None:
        if self.undo_for and self._dependencies.archive and uid not in self._held_by_others:
            self._dependencies.archive.release(uid)

    async def _save(
        self,
        candidate: ObjectCandidate,
        verdict: Remove,
        actor: Actor,
        client: KubeClient,
        along: list[Entry],
    ) -> Copy:
        subject, reader, recorder = candidate.subject, Reader(client, _LARGEST), self._recorder()
        going = [Entry(candidate.store, subject), *along]
        # A Namespace can own another, and the graph has only part of what either holds.
        namespaces = {each.record.name for each in going if each.resource.name == NAMESPACES.name}
        try:
            await reader.read(each for each in going if each.record.namespace not in namespaces)
        except KubeError as error:
            raise NotSaved(
                f"Nothing is deleted, because {candidate.item()} cannot be saved: {self._shown(error)}"
            ) from error
        if namespaces:
            everything = self._graph.dependents(subject, orphan=verdict.orphan)  # `along` may skip CRDs
            crds = {each.record.name for each in everything if each.resource.name == CRDS.name}
            await self._read_contents(reader, client, namespaces, crds)
        if reader.is_full:
            why = f"With what goes with it, it is larger than the {format_size(_LARGEST)} that can be saved."
            raise NotRemoved("failed", why)
        own = reader.found.pop(candidate.uid, None)
        if own is None or own.version != subject.resource_version:
            raise Conflict(409, "it changed before it was saved")
        if along or namespaces:  # an earlier delete may have landed meanwhile, and left only part to be read
            latest = await live.read_one(client, candidate.store.kind, subject.namespace, subject.name)
            if latest is None or latest.resource_version != own.version:
                raise Conflict(409, "it changed while it was saved")
        copy = self._copy(candidate, verdict, actor, [own, *reader.found.values()], along)
        earlier = recorder.copy_of(candidate.uid)
        if earlier and (earlier.versions, earlier.undo_for) == (copy.versions, copy.undo_for):
            return earlier
        with self._as_halt():
            await recorder.save([copy], self._share(copy))
        return copy

    async def _read_contents(
        self, reader: Reader, client: KubeClient, namespaces: set[str], crds: set[str]
    ) -> None:
        """The CRDs go too, and take every object of their kinds along."""
        what = "the kinds in a Namespace"
        try:
            served, unavailable = await Discovery(client).deletable()
            if unavailable:
                raise KubeError(f"these APIs are unavailable: {', '.join(unavailable)}")
            contents = sorted(filter(self._is_content, served), key=lambda each: each != SERVICES)
            for namespace in sorted(namespaces):
                selecting = set[str]()
                for resource in contents:
                    what = f"{resource.name} in the Namespace {namespace}"
                    if not reader.is_full:
                        await reader.read_namespace(resource, namespace, selecting)
            for resource in () if reader.is_full else served:
                if (what := resource.name) not in crds.difference(self._recorder().config.skip_kinds):
                    continue
                if other := await first_unread(client, resource, reader.found):
                    why = f"It owns the CRD {what}, so the {resource.kind} {other} would go without a copy."
                    raise NotRemoved("failed", f"{why} Try again, or name its kind in history.skipKinds.")
        except KubeError as error:
            cure = f". {_CURE}." if isinstance(error, Rejected) and error.status == 403 else ""
            raise NotSaved(f"Nothing is deleted, because {what} cannot be saved: {error}{cure}") from error

    def _is_content(self, resource: Resource) -> bool:
        is_record = resource.group == GROUP and resource.plural != "reaperpolicies"
        skipped = resource.name in EVENT_NAMES or resource.name in self._recorder().config.skip_kinds
        return resource.namespaced and not (is_record or skipped)

    def _along(self, candidate: ObjectCandidate, verdict: Remove) -> list[Entry]:
        """What goes with it, and would not be made again. Of two versions, the later."""
        found = self._graph.dependents(candidate.subject, orphan=verdict.orphan)
        latest = {each.record.uid: each for each in sorted(found, key=lambda each: each.record.revision)}
        return [
            each
            for each in latest.values()
            if each.resource.name not in self._recorder().config.skip_kinds
            and not is_remade(each.resource, each.record.controller.kind if each.record.controller else None)
        ]

    def _require_readable(self, candidate: ObjectCandidate, along: list[Entry]) -> None:
        """A built-in object that is not seen to own anything does not wait for the right to read everything."""
        graph = self._graph
        unread = graph.forbidden.difference(self._recorder().config.skip_kinds)
        if unread and (
            along or is_custom(candidate.store.kind.resource) or graph.is_namespace(candidate.subject)
        ):
            names = textwrap.shorten(", ".join(sorted(unread)), 1200, break_on_hyphens=False)
            raise NotSaved(
                f"Nothing is deleted, because what goes with {candidate.item()} cannot all be saved: "
                f"Caretaker may not list {names}. {_CURE}."
            )

    def _copy(
        self,
        candidate: ObjectCandidate,
        verdict: Remove,
        actor: Actor,
        objects: list[Whole],
        along: list[Entry],
    ) -> Copy:
        subject, resource, now = (
            candidate.subject,
            candidate.store.kind.resource,
            self._dependencies.clock.now(),
        )
        node, freed = effects(self._graph, candidate, verdict)
        entry = models.Entry(
            time=now,
            kind=resource.kind,
            namespace=subject.namespace,
            name=subject.name,
            uid=subject.uid,
            reason=verdict.reason,
            rule=actor.rule,
            requested_by=actor.requested_by,
            operation=actor.operation,
            node=node,
            freed=freed,
            undo_until=after(now, self.undo_for),
            along=len(objects) - 1,
            finished=objects[0].finished,
        )
        versions = {each.record.uid: each.record.resource_version for each in along}  # some may have gone
        versions |= {each.uid: each.version for each in objects}
        claims = [each.claim for each in objects if each.claim]
        return Copy(entry, resource, self.undo_for, versions, [each.saved for each in objects], claims)

    def _share(self, copy: Copy) -> str | None:
        return copy.entry.place if self._has_share else None

    def _recorder(self) -> Recorder:
        recorder = self._dependencies.archive
        if recorder is None:
            raise NotSaved("Nothing is deleted, because the rule has undoFor and the history is off.")
        if self.undo_for > recorder.config.keep_for:
            longest = format_duration(recorder.config.keep_for)
            raise NotSaved(f"Nothing is deleted, because undoFor is longer than history.keepFor ({longest}).")
        return recorder


def _is_current(copy: Copy | None, candidate: ObjectCandidate, along: list[Entry], undo_for: float) -> bool:
    if not copy or copy.undo_for != undo_for:
        return False
    versions = copy.versions
    return versions.get(candidate.uid) == candidate.subject.resource_version and all(
        record.uid in versions and revision_of(versions[record.uid]) >= record.revision for _, record in along
    )


def _is_refusal(error: BaseException) -> bool:
    """Whether a delete that ended so is sure to have deleted nothing."""
    return (
        not error.result.retry
        if isinstance(error, NotRemoved)
        else isinstance(error, Conflict | WriteRefused | NoEvidence)
    )
