"""The engine's view of a rule at work: something that finds items, and removes them one by one."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar, Protocol

from pydantic import Field

from app.cache.cache import Cache
from app.cache.records.base import Record
from app.cleanup.items import Item, Outcome
from app.cloud.interface import Cloud
from app.common.clock import Clock
from app.common.durations import Duration
from app.common.models import Input
from app.common.problems import ProblemError
from app.events.event import Action, Actor, Events
from app.kube.client import KubeClient
from app.kube.discovery import Discovery
from app.kube.reviews import Right


class NoEvidence(ProblemError):
    """Something that the rule needs to know is unknown, so nothing may be deleted now."""

    status, code, title = 503, "evidence-unknown", "The evidence is unknown"


@dataclass(frozen=True)
class Surroundings:
    cache: Cache
    client: KubeClient  # fenced: it writes only while this replica leads and is not read-only
    discovery: Discovery
    events: Events
    clock: Clock
    own_namespace: str
    read_only: bool
    cloud: Cloud | None
    app_id: Callable[[Record], str | None]  # the app that an object belongs to


@dataclass
class Survey:
    items: list[Item] = field(default_factory=list)
    look_again_at: datetime | None = None
    warnings: list[str] = field(default_factory=list)
    accounted_for: int = 0  # objects that a rule which compares with a list found in it
    implausible: str | None = None  # why the result looks like a mistake
    needs_tidying: bool = False

    @property
    def matched(self) -> int:
        return sum(item.matched_since is not None for item in self.items)

    def look_again(self, at: datetime) -> None:
        self.look_again_at = min(at, self.look_again_at or at)


@dataclass
class Result:
    outcome: Outcome
    message: str = ""
    reason: str | None = None  # the reason at the moment of deletion, which can differ from the survey's
    sent: bool = False  # a delete was sent, so the audit log must have it
    action: Action = "delete"
    retry: bool = False  # the failure may pass
    retry_at: datetime | None = None  # a wait that a cleanup sits through
    gone: asyncio.Future[None] | None = None  # accepted, and done when the object is really gone
    patience: float = 0  # how long a cleanup waits for that
    details: Mapping[str, object] = field(default_factory=dict)


class Observer(Protocol):
    """How a source tells the engine of what happens between surveys."""

    def wake(self) -> None: ...

    def forget(self, uid: str | None = None) -> None:
        """One object, or every one, has stopped matching for a moment."""


class Source(ABC):
    own_width: ClassVar[int] = (
        0  # removals at once, for a source that needs no share of the API server's slots
    )

    @abstractmethod
    async def ready(self) -> None:
        """Wait for first lists that are under way."""

    @abstractmethod
    async def survey(self) -> Survey:
        """Judge everything in scope, or raise `NoEvidence`."""

    @abstractmethod
    async def remove(self, item: Item, actor: Actor) -> Result:
        """Judge one item again from the latest evidence, and delete it only if it still matches."""

    async def tidy(self) -> None:  # noqa: B027
        """Bring the rule's own records up to date after removals."""

    async def is_outdated(self) -> bool:
        """Whether the rule must be opened again, because a kind that it names is now served elsewhere."""
        return False

    async def why_stuck(self, item: Item) -> str:
        return item.message


class Rule(Input):
    default_every: ClassVar[float] = 120
    polls: ClassVar[bool] = False  # it has no watch, so it acts only on what two successive passes agree on

    type: str
    match_for: Duration = 0
    """How long an object must have matched without a break."""
    max_deletions: int = Field(1000, ge=0, le=1_000_000)
    """With more candidates than this, nothing is deleted."""

    @abstractmethod
    def open(
        self, surroundings: Surroundings, observer: Observer
    ) -> contextlib.AbstractAsyncContextManager[Source]:
        """Start watching what the rule needs."""

    @abstractmethod
    async def rights(self, discovery: Discovery) -> list[Right]:
        """What a caller must be allowed to do in order to send this rule."""
