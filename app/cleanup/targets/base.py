"""What the pipeline needs of the place where a rule works: to list, to read and to remove."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar
from weakref import WeakValueDictionary

from app.cache.cache import Cache
from app.cache.confined import ConfinedStore
from app.cache.freed import NOTHING, Freed
from app.cache.graph import OwnerGraph
from app.cache.records.base import R, Record
from app.cache.store import Store
from app.cleanup.expressions.evaluator import Evaluator
from app.cleanup.items import Item, Outcome
from app.cleanup.limits import Sightings, Survey, TimeShare
from app.cleanup.scope import Scope
from app.cleanup.verdicts import Remove, Witness
from app.cloud.interface import Asset, Cloud
from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.problems import ProblemError
from app.events.event import Action, Events
from app.history.recorder import Recorder
from app.history.restores.volumes import VolumeKeeper
from app.kube.client import KubeClient
from app.kube.discovery import Discovery, UnknownKind

_READS_OF_A_TEAM, _READS_OF_ALL_TEAMS = 3, 12  # at once
_REMOVALS_OF_A_TEAM = 8


class NoEvidence(ProblemError):
    """Something that the rule needs to know is unknown, so nothing may be deleted now."""

    status, code, title = 503, "evidence-unknown", "The evidence is unknown"


class NotSaved(NoEvidence):
    """The rule promises an undo, and no copy could be saved."""


@dataclass
class RuleDependencies:
    cache: Cache
    client: KubeClient  # fenced: it writes only while this replica leads and is not read-only
    discovery: Discovery
    events: Events
    metrics: Metrics
    clock: Clock
    own_namespace: str
    read_only: bool
    cloud: Cloud | None
    app_id: Callable[[Record], str | None]  # the app that an object belongs to
    archive: Recorder | None = None  # without one, a rule with undoFor deletes nothing
    volumes: VolumeKeeper | None = None  # keeps the volumes of claims that are deleted with an undo
    # Of the request slots that all cleanups and reapers share, by the namespace that they are confined to.
    slots_in_use: Counter[str | None] = field(default_factory=Counter)
    # Only the leader removes, so its memory knows all the work that is under way.
    taken: dict[str, set[str]] = field(default_factory=dict)  # the UIDs that each running cleanup has chosen
    being_saved: set[str] = field(default_factory=set)  # the UIDs that a rule with undoFor is at work on
    # The idle leases whose objects are being removed.
    leases_in_use: Counter[str] = field(default_factory=Counter)
    releasing_leases: asyncio.Lock = field(default_factory=asyncio.Lock)
    evaluator: Evaluator = field(default_factory=Evaluator)
    scope: Scope | None = None  # of a policy, or of a team's cleanup
    team_lanes: WeakValueDictionary[str | None, asyncio.Semaphore] = field(
        default_factory=WeakValueDictionary
    )
    lane_of_all_teams: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(_READS_OF_ALL_TEAMS)
    )

    def within(self, scope: Scope) -> "RuleDependencies":
        """Its reads take few request slots, so that they hold up neither drains nor other teams."""
        own = self.team_lanes.setdefault(scope.namespace, asyncio.Semaphore(_READS_OF_A_TEAM))
        return replace(self, scope=scope, client=self.client.bulk().behind(own, self.lane_of_all_teams))

    @property
    def namespace(self) -> str | None:
        """The one namespace that the rule may see, if it is confined."""
        return self.scope.namespace if self.scope else None

    def confine(self, store: Store[R]) -> Store[R]:
        if self.namespace is None:
            return store
        if not (resource := store.kind.resource).namespaced:
            raise UnknownKind(f"{resource.name} are cluster-scoped, and only {self.namespace} can be seen")
        return ConfinedStore(store, self.namespace)

    @contextlib.asynccontextmanager
    async def share_of_slots(self, wanted: int, *, is_quick: bool) -> AsyncIterator[int]:
        """Only part of what is free, so that a batch whose deletes hang leaves room for the others.

        The part is larger for a rule that is alone, and whose last deletes were quick.
        """
        in_use, team = self.slots_in_use, self.namespace
        while team and in_use[team] >= _REMOVALS_OF_A_TEAM:
            await self.clock.sleep(0.2)
        free = self.client.bulk_width - in_use.total()
        free = min(free, _REMOVALS_OF_A_TEAM - in_use[team]) if team else free
        part = free * 15 // 16 if is_quick and not (team or in_use.total()) else free * 3 // 4
        share = min(max(part, 1), wanted)
        in_use.update({team: share})
        try:
            yield share
        finally:
            in_use -= Counter({team: share})

    def taken_by(self, uid: str) -> str | None:
        return next((cleanup for cleanup, uids in self.taken.items() if uid in uids), None)


@dataclass(slots=True)
class ObjectCandidate:
    store: Store[Record]
    subject: Record
    evidence: Any  # what the rule judges it by
    freed: Freed = NOTHING  # known once it is due

    @property
    def uid(self) -> str:
        return self.subject.uid

    def item(self) -> Item:
        resource, record = self.store.kind.resource, self.subject
        item = Item(resource.kind, record.namespace, record.name, record.uid, "", "kept")
        item.resource, item.freed = resource.name, None if self.freed == NOTHING else self.freed
        return item


@dataclass(slots=True)
class AssetCandidate:
    subject: Asset
    evidence: Any

    @property
    def uid(self) -> str:
        return self.subject.id

    def item(self) -> Item:
        return Item(self.subject.kind, "", self.subject.name, self.subject.id, "", "kept")


Candidate = ObjectCandidate | AssetCandidate
C = TypeVar("C", ObjectCandidate, AssetCandidate)


@dataclass
class Result:
    outcome: Outcome
    message: str = ""
    reason: str | None = None  # the reason at the moment of deletion, which can differ from the survey's
    sent: bool = False  # a delete was sent, so the audit log must have it
    action: Action = "delete"
    retry: bool = False  # the failure may pass
    in_doubt: bool = False  # a delete of this try or an earlier one may have worked, though it seemed to fail
    retry_at: datetime | None = None  # a wait that a cleanup sits through
    gone: asyncio.Future[None] | None = None  # accepted, and done when the object is really gone
    patience: float = 0  # how long a cleanup waits for that
    details: Mapping[str, object] = field(default_factory=dict)
    node: str = ""
    freed: Freed = NOTHING


class NotRemoved(Exception):
    """Ends one item's way through the pipeline early."""

    def __init__(self, outcome: Outcome, message: str = "", reason: str | None = None, **more: Any) -> None:
        self.result = Result(outcome, message, reason, **more)


@dataclass(frozen=True)
class Observer:
    """What a target needs in order to report changes between surveys."""

    wake: Callable[[], object]
    sightings: Sightings
    would_remove: Callable[[ObjectCandidate], bool]
    period: float | None  # of a reaper
    listing_time: TimeShare  # a reaper rests for what is spent of it


# The pipeline's last check. It raises `NotRemoved`, or yields the client for the request that removes.
Confirmed = Callable[[], contextlib.AbstractAsyncContextManager[KubeClient]]


class Target(ABC, Generic[C]):
    own_width: ClassVar[int] = 0  # removals at once, if it needs no share of the API server's slots

    def __init__(self, dependencies: RuleDependencies, observer: Observer) -> None:
        self.dependencies = dependencies
        self.observer = observer
        self.exit_stack = contextlib.ExitStack()
        self.stores: list[Store[Any]] = []  # nothing is removed unless all of these are fresh
        self.evidence: Any = None  # of the last list
        self.graph = OwnerGraph([], dependencies.namespace)

    async def open(self) -> None:
        """Start watching what the rule needs."""

    async def ready(self) -> None:
        """Wait for first lists that are under way."""
        for store in self.stores:
            await store.settled()

    async def catch_up(self) -> None:
        """Raise `NoEvidence` if a survey would miss what was there when the target was opened."""

    def require_evidence(self) -> None:
        for store in self.stores:
            if why := store.staleness:
                raise NoEvidence(f"Nothing is deleted while {why}.{self.advice(store, why)}")

    def advice(self, store: Store[Any], failure: str) -> str:
        """What to add to the message of a request that failed."""
        return ""

    @abstractmethod
    def candidates(self, survey: Survey) -> AsyncIterator[list[C]]:
        """Everything in the rule's scope, in slices. Raises `NoEvidence`."""

    @abstractmethod
    async def read(self, item: Item, *, changed: bool = False) -> C:
        """The latest version, or `NotRemoved`. `changed` says that the last one proved to be old."""

    def scope_witnesses(self, candidate: C) -> tuple[Witness, ...]:
        """The other objects that put it within the rule's scope."""
        return ()

    async def renew_lists(self, reserved: KubeClient) -> None:
        """If its evidence comes from live lists, make them again once they have grown old."""

    def require_recent_lists(self) -> None:
        """The fence for such lists. `Conflict` means that the object must be judged again."""

    async def after_wait(self, candidate: C) -> C:
        """The same version, with its evidence read again if no watch keeps that fresh."""
        return candidate

    @abstractmethod
    async def remove(self, candidate: C, verdict: Remove, confirmed: Confirmed) -> Result:
        """Remove exactly the version that was judged. `Conflict` means that it must be judged again."""

    async def tidy(self) -> None:
        """Bring the rule's own records up to date after removals."""

    async def is_outdated(self) -> bool:
        """Whether the rule must be opened again, because a kind that it names is now served elsewhere."""
        return False

    def why_stuck(self, item: Item) -> str:
        return item.message
