"""One receiver during one leader's term. A message is stored with its id before it is first sent."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

import msgspec
import structlog

from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.tasks import Backoff, Signal, uninterrupted
from app.common.times import after
from app.events.notify.config import ReceiverConfig
from app.events.notify.facts import IN_A_NAMESPACE, Condition, Fact
from app.events.notify.outbox import Message, Outbox
from app.events.notify.records import OutboxRecords
from app.events.notify.senders import NotDelivered, Send
from app.kube.client import KubeClient, until_done
from app.kube.errors import KubeError, WriteRefused
from app.kube.selectors import parse_selector

log = structlog.get_logger()

RESULTS = ("delivered", "failed", "dropped")
_WRITE_INTERVAL = 0.5
_STORE_PATIENCE = 10.0  # after which a message is better sent without being stored than not sent
_MOST_REFUSALS = 5
_SEALED_AT_ONCE = 10  # they share one write, and after a crash all of them may be sent again


@dataclass(frozen=True)
class ReceiverDependencies:
    records: OutboxRecords
    fence: Callable[[], None]
    labels_of: Callable[[str], Mapping[str, str] | None]  # of a namespace, if it is known
    metrics: Metrics
    clock: Clock


class Receiver:
    def __init__(
        self,
        name: str,
        config: ReceiverConfig,
        send: Send,
        stored: Outbox | None,
        dependencies: ReceiverDependencies,
    ) -> None:
        self.name = name
        self._config = config
        self._send = send
        self._dependencies = dependencies
        self._clock = dependencies.clock
        topics: list[str] = sorted(set(config.events))
        self.outbox = stored or Outbox(topics, self._clock.now())
        self._unstored, self._to_store, self._to_send = False, Signal(), Signal()
        self._storing = asyncio.Lock()
        self._stored_sealed = self.outbox.sealed_ids()
        self._over_since: dict[str, datetime] = {}
        if stored is None or stored.topics != topics:  # what it did not ask for before, it is not owed
            self.outbox.topics, self.outbox.heard_until = topics, self._clock.now()
            self.outbox.lasting = {k: v for k, v in self.outbox.lasting.items() if v.fact.topic in topics}
            self._changed()

    def hear(self, fact: Fact, at: datetime) -> None:
        if self._wants(fact) and self.outbox.note(fact, at):
            self.outbox.add(fact, self._clock.now())
            self._changed()

    def forget_until(self, moment: datetime) -> None:
        if self.outbox.forget_until(moment):
            self._changed()

    def follow(self, condition: Condition, current: Iterable[Fact]) -> None:
        """Tell once that something has lasted for `after`, and once that it is over."""
        outbox, now = self.outbox, self._clock.now()
        present = {fact.key: fact for fact in current if self._wants(fact)}
        for key, fact in present.items():
            self._over_since.pop(key, None)
            if key not in outbox.lasting and outbox.begin(fact, now):
                self._changed()
            lasting = outbox.lasting.get(key)
            if lasting and not lasting.told and now >= after(lasting.since, self._config.after):
                lasting.told = True
                outbox.add(fact, now)
                self._changed()
        for key, lasting in list(outbox.lasting.items()):
            if key in present or lasting.fact.topic != condition.topic:
                continue
            if (ending := condition.ending(lasting.fact)) is None:
                self._over_since.pop(key, None)
            elif now >= after(self._over_since.setdefault(key, now), ending.after):
                del outbox.lasting[key], self._over_since[key]
                if lasting.told:
                    subject = msgspec.structs.replace(lasting.fact.subject, message=ending.message)
                    outbox.add(msgspec.structs.replace(lasting.fact, subject=subject), now, cleared=True)
                self._changed()

    def _wants(self, fact: Fact) -> bool:
        selector = self._config.namespace_selector
        if fact.topic not in self._config.events:
            return False
        if not selector or fact.topic not in IN_A_NAMESPACE:
            return True
        labels = self._dependencies.labels_of(fact.namespace)
        return labels is not None and parse_selector(selector).matches(labels)

    def _changed(self) -> None:
        self._unstored = True
        self._to_store()
        self._to_send()

    # Storing

    async def keep_stored(self) -> None:
        while True:
            await self._to_store.wait()
            await until_done(self.store, self._report)
            await asyncio.sleep(_WRITE_INTERVAL)

    async def stored(self) -> None:
        """Return once all that it has heard is stored, or that has failed for a while."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STORE_PATIENCE):
                await until_done(self.store, self._report)

    async def store(self, client: KubeClient | None = None) -> None:
        self._trim()
        async with self._storing:
            if self._unstored:
                self._unstored, sealed = False, self.outbox.sealed_ids()
                try:
                    await uninterrupted(self._dependencies.records.save(self.name, self.outbox, client), 1)
                except BaseException:
                    self._unstored = True
                    raise
                self._stored_sealed = sealed

    def _trim(self) -> None:
        if dropped := self.outbox.trim(self._clock.now()):
            self._changed()
            self._count("dropped", dropped)
            log.warning("notifications were dropped unsent", receiver=self.name, count=dropped)

    def _report(self, error: KubeError) -> None:
        log.warning("could not store notifications", receiver=self.name, why=str(error))

    # Sending

    async def deliver(self) -> None:
        while True:
            if message := self.outbox.next_message(self._clock.now()):
                await self._deliver(message)
            else:
                waits = (self._clock.seconds_until(each.ready_at) for each in self.outbox.messages)
                await self._clock.wait(self._to_send, min(waits, default=None))

    async def _deliver(self, message: Message) -> None:
        """In order: later messages wait until this one has arrived, or has been dropped."""
        if not message.sealed:
            self.outbox.seal(message, _SEALED_AT_ONCE, self._clock.now())
            self._changed()
        backoff, refusals, result = Backoff(1, 60), 0, "dropped"
        while refusals < _MOST_REFUSALS:
            self._trim()
            if message.id not in self._stored_sealed:
                await self.stored()
            if message not in self.outbox.messages:
                return
            try:
                self._dependencies.fence()
                await self._send(message)
                result = "delivered"
                break
            except WriteRefused:
                pass  # the term is ending
            except NotDelivered as error:
                refusals += error.refused
                self._count("failed")
                log.warning("a notification was not delivered", receiver=self.name, why=str(error))
            await self._clock.sleep(backoff.next())
        self._count(result)
        self.outbox.messages = [each for each in self.outbox.messages if each is not message]
        self._changed()

    def _count(self, result: str, count: int = 1) -> None:
        self._dependencies.metrics.notifications.labels(self.name, result).inc(count)
