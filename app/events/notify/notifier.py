"""The sink that notifies. The leader hands each event to the receivers, and follows what lasts."""

import asyncio
import contextlib
import functools
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import cast

import structlog
from cachetools import LRUCache

from app.cache.cache import Cache
from app.cache.kinds import kind_of
from app.cache.records.base import Record
from app.cache.store import Store
from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.tasks import Backoff, Signal, Tasks
from app.common.times import after
from app.events.event import Event
from app.events.notify.config import ReceiverConfig, by_name
from app.events.notify.facts import BY_THE_THOUSAND, LASTING, CachedCondition, Condition, Fact, Past, fact_of
from app.events.notify.receiver import RESULTS, Receiver, ReceiverDependencies
from app.events.notify.records import OutboxRecords
from app.events.notify.senders import Send, senders
from app.events.notify.wording import Wording
from app.kube.client import KubeClient, until_done
from app.kube.errors import KubeError
from app.kube.resources import NAMESPACES
from app.settings import Settings

log = structlog.get_logger()

_FOLLOW_EVERY = 1.0
_RECALL_EVERY = 15.0
_LATE_WRITE = 120.0  # how long after its own time a record may still show up
_LAST_WRITE_PATIENCE = 2.0
_MOST_EARLY = 10_000


class Notifier:
    def __init__(
        self,
        receivers: Sequence[ReceiverConfig],
        settings: Settings,
        cache: Cache,
        clients: tuple[KubeClient, KubeClient],
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        """Of the clients, the first writes only while this replica leads."""
        self.conditions: list[Condition] = []
        self.pasts: list[Past] = []
        self._configs = by_name(receivers)
        self._topics = {topic for each in receivers for topic in each.events}
        self.senders: dict[str, Send] = senders(receivers, Wording(settings.namespace, settings.public_url))
        client, self._unfenced = clients
        self.records = OutboxRecords(cache, client, settings.namespace)
        self._dependencies = ReceiverDependencies(
            self.records, client.check_fences, self._labels, metrics, clock
        )
        self._clock = clock
        self._watch_silence = settings.watch_silence
        self._receivers: list[Receiver] = []  # during a term, once their outboxes have been read
        self._early: deque[tuple[Fact, datetime]] = deque(maxlen=_MOST_EARLY)
        self._begun = Signal()
        self._namespaces: Store[Record] | None = None
        self._departed: LRUCache[str, Mapping[str, str]] = LRUCache(
            2000
        )  # a Namespace is told of once it is gone
        if any(each.namespace_selector for each in receivers):
            self._namespaces = cache.watch(kind_of(NAMESPACES))
            self._namespaces.follow(self._on_namespace)
        for name in self._configs:
            for result in RESULTS:
                metrics.notifications.labels(name, result)

    def disabled_features(self) -> dict[str, str]:
        return {"notifications": why} if (why := self.records.off) else {}

    def waiting(self) -> dict[str, int]:
        return dict.fromkeys(self._configs, 0) | {r.name: len(r.outbox.messages) for r in self._receivers}

    def __call__(self, event: Event) -> None:
        if (fact := fact_of(event)) and fact.topic in self._topics and fact.topic not in LASTING:
            at = cast(datetime, event.details.get("at") or self._clock.now())
            if not self._receivers:
                self._early.append((fact, at))
            for receiver in self._receivers:
                receiver.hear(fact, at)

    async def stored(self) -> None:
        """Wait until what was heard so far would outlast this leader."""
        if not self._receivers:
            await self._begun.wait(10)
        await asyncio.gather(*(receiver.stored() for receiver in self._receivers))

    async def on_duty(self) -> None:
        try:
            await self._begin()
            async with Tasks() as tasks:
                for receiver in self._receivers:
                    tasks.supervise(f"notify {receiver.name}", receiver.deliver)
                    tasks.supervise(f"outbox {receiver.name}", receiver.keep_stored)
                tasks.supervise("notify of the past", self._recall)
                remove_others = functools.partial(self.records.remove_all_but, set(self._configs))
                tasks.spawn("old outboxes", until_done(remove_others, _report))
                for condition in self.conditions:
                    if condition.topic in self._topics:
                        tasks.supervise(
                            f"follow {condition.topic}", functools.partial(self._follow, condition)
                        )
                await asyncio.Future()
        finally:
            await self._end()

    async def _begin(self) -> None:
        if self._namespaces is not None:
            await self._namespaces.settled()
        receivers = []
        for name, config in self._configs.items():
            stored = await until_done(functools.partial(self.records.load, name), _report)
            receivers.append(Receiver(name, config, self.senders[name], stored, self._dependencies))
        while self._early:
            fact, at = self._early.popleft()
            # An ending from the close of an earlier term has been told from its record since.
            if fact.topic in BY_THE_THOUSAND or at > after(self._clock.now(), -_LATE_WRITE):
                for receiver in receivers:
                    receiver.hear(fact, at)
        self._receivers = receivers
        self._begun()

    async def _end(self) -> None:
        """The term is over already, but a leader that stops gives up the Lease only after this."""
        receivers, self._receivers = self._receivers, []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WRITE_PATIENCE):
                await asyncio.gather(
                    *(each.store(self._unfenced) for each in receivers), return_exceptions=True
                )

    async def _follow(self, condition: Condition) -> None:
        if isinstance(condition, CachedCondition):
            await self._catch_up(condition)
        while True:
            current = list(filter(None, map(fact_of, condition.current())))
            for receiver in self._receivers:
                receiver.follow(condition, current)
            await self._clock.sleep(_FOLLOW_EVERY)

    async def _catch_up(self, condition: CachedCondition) -> None:
        """An old cache would clear what has since begun, and tell again of what has since ended."""
        lasting = (each.fact for receiver in self._receivers for each in receiver.outbox.lasting.values())
        inherited = {fact for fact in lasting if fact.topic == condition.topic}
        backoff = Backoff(0.25, _RECALL_EVERY)

        def report(error: KubeError) -> None:
            log.warning("could not check the cache for notifications", topic=condition.topic, why=str(error))

        try:
            # A watch that was silent has been replaced by then. One that is merely slow must not silence the topic.
            async with asyncio.timeout(self._watch_silence):
                while not await until_done(lambda: condition.has_caught_up(inherited), report):
                    await self._clock.sleep(backoff.next())
        except TimeoutError:
            log.warning("notifications go on with a cache that may be behind", topic=condition.topic)

    async def _recall(self) -> None:
        while True:
            since = min(receiver.outbox.heard_until for receiver in self._receivers)
            settled, found = after(self._clock.now(), -_LATE_WRITE), [past(since) for past in self.pasts]
            for event in (event for events in found for event in events or ()):
                at, fact = cast(datetime, event.details["at"]), fact_of(event)
                for receiver in self._receivers:
                    if fact and at > receiver.outbox.heard_until:
                        receiver.hear(fact, at)
            for receiver in self._receivers if None not in found else ():
                receiver.forget_until(settled)
            await self._clock.sleep(_FOLLOW_EVERY if None in found else _RECALL_EVERY)

    def _labels(self, name: str) -> Mapping[str, str] | None:
        namespace = None if self._namespaces is None else self._namespaces.get("", name)
        return namespace.labels if namespace else self._departed.get(name)

    def _on_namespace(self, old: Record | None, new: Record | None) -> None:
        if old and not new:
            self._departed[old.name] = old.labels


def _report(error: KubeError) -> None:
    log.warning("could not read or tidy stored notifications", why=str(error))
