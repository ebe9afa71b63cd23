"""What a record would hold and undo, written on the nodes before it counts as stored. It outlasts a SIGKILL."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Collection
from datetime import datetime
from typing import NamedTuple

import msgspec

from app.cache.records.nodes import Node
from app.common.clock import Clock
from app.common.models import Output
from app.common.tasks import Signal, for_each
from app.common.times import after
from app.drain.cordon import CORDON_DRAIN, CORDONED_BY, Patch, change_node, cordon_note
from app.drain.models import Drain, Surge
from app.drain.rollback import AT_ONCE
from app.drain.run_notes import RUN_NOTE, HeldByCommand, RunNote, notes_on, this_host
from app.kube.client import KubeClient
from app.kube.errors import KubeError, WriteRefused
from app.kube.resources import GROUP
from app.local.service_holds import ServiceHolds, read_service_holds

UNDO_NOTE = f"{GROUP}/undo."  # apart from the run's note, because the cache cuts long annotations
MOST_NAMED = 50
_RENEW_EVERY = 15.0
_RENEWALS_A_SECOND = 5
_LASTS_FOR = 4  # renewals


class Undo(Output):
    nodes: list[str] = []
    """The operation's first nodes, so that a run which finds one note finds the others."""
    surges: list[Surge] = []


class Claim(NamedTuple):
    """What an operation has to note on one node."""

    holds: bool
    lifts: str
    undo: str


def claims_of(drain: Drain) -> dict[str, Claim]:
    names = [node.name for node in drain.nodes[:MOST_NAMED]]

    def undo(name: str) -> str:
        return Undo(
            nodes=names, surges=[each for each in drain.surges if each.node == name]
        ).model_dump_json()

    return {
        node.name: Claim(True, "" if node.state == "succeeded" else drain.id, undo(node.name))
        for node in ([] if drain.finished else drain.nodes)
    }


def erasing(operation: str) -> dict[str, str | None]:
    return dict.fromkeys((RUN_NOTE + operation, UNDO_NOTE + operation))


class Notes:
    def __init__(self, client: KubeClient, clock: Clock, on_loss: Callable[[str], None]) -> None:
        self.user = ""
        self.lost = asyncio.Event()  # set when another has taken the nodes over
        self._client = client
        self._clock = clock
        self._on_loss = on_loss
        self._written: dict[str, dict[str, Claim | None]] = {}  # by operation and node; None while unanswered
        self._uids: dict[str, str] = {}
        self._adopted: dict[str, dict[str, str | None]] = {}  # by node: whose its cordon was before
        self._until: datetime | None = None  # the earliest end of any note
        self._overdue = Signal()
        self._writing = asyncio.Lock()

    def fence(self) -> None:
        """After the laptop has slept, another run may have taken the nodes over."""
        if self.lost.is_set() or self._has_run_out():
            self._overdue()
            raise WriteRefused("this command's hold on its nodes has run out")

    async def write(self, operation: str, claims: dict[str, Claim], *, exclusive: bool = False) -> None:
        """With `exclusive`, a node is refused if another command or the service holds it."""
        async with self._writing:
            written = self._written.setdefault(operation, {})
            is_new = exclusive and not written and bool(claims)
            service = await read_service_holds(self._client) if is_new else None
            changed = {name: claim for name, claim in claims.items() if written.get(name) != claim}
            try:
                await self._put_all(operation, changed, service)
            except (Exception, asyncio.CancelledError):
                if is_new:
                    await self._erase(operation, list(written), gives_back=True)
                raise
            await self._erase(operation, written.keys() - claims.keys())

    async def erase_all(self) -> None:
        for operation in list(self._written):
            await self.write(operation, {})

    async def keep_renewing(self) -> None:
        while not self.lost.is_set():
            await self._clock.wait(self._overdue, self._period())
            try:
                await self._renew()
            except KubeError:
                await self._clock.sleep(1)
                self._overdue()

    async def _renew(self) -> None:
        async with self._writing:
            until = after(self._clock.now(), _LASTS_FOR * self._period())
            for operation, written in self._written.items():
                await self._put_all(operation, {name: claim for name, claim in written.items() if claim})
            self._until = self._until and until

    async def _put_all(
        self, operation: str, claims: dict[str, Claim], service: ServiceHolds | None = None
    ) -> None:
        until = after(self._clock.now(), _LASTS_FOR * self._period()).replace(microsecond=0)
        self._until = self._until or (until if claims else None)
        written = self._written[operation]
        meanwhile = (
            await read_service_holds(self._client, self._until) if self._has_run_out() else ServiceHolds()
        )

        async def put(name: str) -> None:
            claim, was_noted = claims[name], bool(written.get(name))
            note = RunNote(self.user, this_host(), os.getpid(), until, claim.holds, claim.lifts)

            def decide(node: Node) -> Patch | None:
                if self._uids.setdefault(name, node.uid) != node.uid:
                    return None  # another node has its name
                if was_noted and self._has_run_out():
                    self._check_still_ours(node, operation, meanwhile)
                if self.lost.is_set():
                    raise WriteRefused("another run has taken the nodes over")
                annotations = self._taking(node, operation, service) if service else {}
                annotations[RUN_NOTE + operation] = msgspec.json.encode(note).decode()
                annotations[UNDO_NOTE + operation] = claim.undo
                written[name] = written.get(name) if written.get(name) == claim else None
                return {"metadata": {"annotations": annotations}}

            await change_node(self._client, name, decide)
            written[name] = claim

        await for_each(claims, put, at_once=min(AT_ONCE, len(claims)))

    def _check_still_ours(self, node: Node, operation: str, service: ServiceHolds) -> None:
        """Another command erases a note that has run out. The service ignores it, and shows in its records."""
        silent = "This command was silent for so long that"
        if self.lost.is_set():
            return
        if operation not in notes_on(node):
            why = f"{silent} another run took {node.name} over."
        elif service.refusal(node):
            why = (
                f"{silent} the service took {node.name} over. Nothing was put back. To do that once the "
                f"service is done with the node, run: kubectl caretaker uncordon --local {node.name}"
            )
        else:
            return
        self.lost.set()
        self._on_loss(why)

    def _taking(self, node: Node, operation: str, service: ServiceHolds) -> dict[str, str | None]:
        """The cordon of a killed run becomes this one's, so the node is not open in between."""
        if refusal := service.refusal(node):
            raise refusal
        annotations: dict[str, str | None] = {}
        for other, note in notes_on(node).items():
            is_own = (note.host, note.pid) == (this_host(), os.getpid())
            if note.is_live(self._clock.now()):
                if note.holds and not is_own:
                    raise HeldByCommand(node.name, other, note)
            elif note.lifts and (cordon_note(node, CORDON_DRAIN) or "").startswith(note.lifts):
                annotations |= {CORDON_DRAIN: operation, CORDONED_BY: self.user}
                self._adopted[node.name] = {key: node.annotations.get(key) for key in annotations}
        return annotations

    async def _erase(self, operation: str, names: Collection[str], *, gives_back: bool = False) -> None:
        """A note that stays runs out by itself, so a failure here holds nothing up.

        An operation that never began `gives_back` a killed run's cordons, which are then undone with that run.
        """

        def decide(node: Node) -> Patch:
            is_adopted = gives_back and cordon_note(node, CORDON_DRAIN) == operation
            before = self._adopted.get(node.name, {}) if is_adopted else {}
            return {"metadata": {"annotations": erasing(operation) | before}}

        async def erase(name: str) -> None:
            with contextlib.suppress(KubeError):
                await change_node(self._client, name, decide)
                del self._written[operation][name]

        await for_each(names, erase, at_once=min(AT_ONCE, len(names)))
        if not any(self._written.values()):
            self._until = None

    def _has_run_out(self) -> bool:
        return self._until is not None and self._clock.now() > self._until

    def _period(self) -> float:
        return max(_RENEW_EVERY, sum(map(len, self._written.values())) / _RENEWALS_A_SECOND)
