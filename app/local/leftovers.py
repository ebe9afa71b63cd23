"""Undoing what a killed run left, as its cancel would have, from its notes on the nodes."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError

from app.cache import kinds, live
from app.cache.records.nodes import Node
from app.common.clock import Clock
from app.common.tasks import Backoff, for_each
from app.drain.cluster import Cluster
from app.drain.cordon import CORDON_DRAIN, change_node, cordon_note, set_cordon, set_taint
from app.drain.models import Drain, DrainRequest, Surge, listed
from app.drain.retries import NotYet
from app.drain.rollback import AT_ONCE
from app.drain.run_notes import notes_on
from app.drain.surge.scaling import Scaler
from app.events.event import Actor, Events
from app.kube.client import KubeClient
from app.kube.errors import KubeError, ObjectMissing, Rejected
from app.kube.managed_fields import read_object
from app.kube.resources import NODES
from app.local.notes import MOST_NAMED, UNDO_NOTE, Undo, erasing
from app.local.service_holds import read_service_holds
from app.operations.run import Run
from app.operations.store import OperationStore

_MOST_FAILING_ROUNDS = 5  # in a row. A brief error must not end a long wait, but a person is waiting too


class _Surges(NamedTuple):
    ended: list[Surge]
    left: list[Surge]


@dataclass
class Leftovers:
    client: KubeClient
    cluster: Cluster
    store: OperationStore[Drain]
    clock: Clock
    say: Callable[[str], None]
    # One try for each command: a second could shrink a Deployment under the command's own drain.
    _given_up: list[Surge] = field(default_factory=list)

    def killed_on(self, names: Iterable[str]) -> dict[str, set[str]]:
        """The operations whose command is gone, each with those of these nodes that have its note."""
        killed: dict[str, set[str]] = {}
        for node in filter(None, (self.cluster.nodes.get("", name) for name in names)):
            for operation, note in notes_on(node).items():
                if not note.is_live(self.clock.now()):
                    killed.setdefault(operation, set()).add(node.name)
        return killed

    async def undo(self, killed: dict[str, set[str]], *, keep: Collection[str] = ()) -> None:
        """On all their nodes. The cordons of `keep` stay, with their notes."""
        for operation, names in killed.items():
            nodes = await self._nodes_of(operation, names)
            surges = await self._end_surges_on(operation, nodes)
            if surges:  # ending them can take minutes, in which others may have come to rely on a cordon
                nodes = await self._nodes_of(operation, names)
            if nodes:
                await self._undo_run(operation, nodes, keep, surges)

    async def _nodes_of(self, operation: str, known: set[str]) -> list[Node]:
        """Read live. There are none if the run has come back to life."""
        names = {*known, *(await self._read_undo(operation, min(known))).nodes}
        nodes: dict[str, Node] = {}
        if len(names) >= MOST_NAMED:
            with contextlib.suppress(Rejected):
                nodes = {node.name: node for node in (await live.read_all(self.client, kinds.NODES))[0]}

        async def read(name: str) -> None:
            if node := await live.read_one(self.client, kinds.NODES, "", name):
                nodes[name] = node

        await for_each(names - nodes.keys(), read, at_once=AT_ONCE)
        noted = [node for node in nodes.values() if operation in notes_on(node)]
        return [] if any(notes_on(node)[operation].is_live(self.clock.now()) for node in noted) else noted

    async def _end_surges_on(self, operation: str, nodes: list[Node]) -> dict[str, _Surges]:
        """Return what became of them, for each node that had any."""
        found: dict[str, _Surges] = {}

        async def end(node: Node) -> None:
            if surges := (await self._read_undo(operation, node.name)).surges:
                by, untried = notes_on(node)[operation].by, [s for s in surges if s not in self._given_up]
                self._given_up.extend(await self._end_surges(operation, by, node.name, untried))
                left = [each for each in surges if each in self._given_up]
                found[node.name] = _Surges([each for each in surges if each not in left], left)

        await for_each(nodes, end, at_once=AT_ONCE)
        return found

    async def _undo_run(
        self, operation: str, nodes: list[Node], keep: Collection[str], surges: Mapping[str, _Surges]
    ) -> None:
        lapsed_at = min(notes_on(node)[operation].until for node in nodes)
        service, now = await read_service_holds(self.client, lapsed_at), self.clock.now()
        by = notes_on(nodes[0])[operation].by
        actor = Actor(Events(), by, "drain", operation)
        done: dict[str, list[str]] = {
            "scaled back": [],
            "uncordoned": [],
            "untainted": [],
            "left the cordon on": [],
        }

        async def undo(node: Node) -> None:
            name, notes = node.name, notes_on(node)
            lifts, (ended, left) = notes[operation].lifts, surges.get(name, _Surges([], []))
            done["scaled back"] += [f"{each.namespace}/{each.name}" for each in ended]
            if any(taint.value == operation for taint in node.taints):
                await set_taint(self.client, name, operation, present=False, guess=node)
                done["untainted"].append(name)

            def is_its_cordon(latest: Node) -> bool:
                return bool(lifts) and (cordon_note(latest, CORDON_DRAIN) or "").startswith(lifts)

            is_needed = service.refusal(node) or any(n.holds and n.is_live(now) for n in notes.values())
            if is_its_cordon(node) and name not in keep and not is_needed:
                await set_cordon(self.client, name, actor, None, cordoned=False, when=is_its_cordon)
                done["uncordoned"].append(name)
            elif node.cordoned and notes[operation].holds and name not in keep:
                done["left the cordon on"].append(name)
            annotations = erasing(operation)
            if left or (is_its_cordon(node) and name in keep):
                annotations = {UNDO_NOTE + operation: Undo(surges=left).model_dump_json()}
            await change_node(self.client, name, lambda _: {"metadata": {"annotations": annotations}})

        await for_each(nodes, undo, at_once=AT_ONCE)
        if steps := [f"{verb} {listed(sorted(names), 5)}" for verb, names in done.items() if names]:
            self.say(f"{operation} of {by} was cut off. Caretaker has {'; '.join(steps)}.")

    async def _end_surges(self, operation: str, by: str, node: str, surges: list[Surge]) -> list[Surge]:
        """Return those that this person cannot undo now. They stay on the note, for a later command."""
        drain = Drain(id=operation, requested_by=by, request=DrainRequest(nodes=[node]), nodes=[])
        scaler = Scaler(self.client, self.cluster, Run(drain, "", self.store, self.client, Events()))
        left, backoff, failing_rounds = [], Backoff(0.1, 2), 0
        while surges:
            turn, surges, failure = surges, [], None
            for surge in turn:
                try:
                    if not await scaler.restore(surge):
                        left.append(surge)
                except NotYet:
                    surges.append(surge)
                except ObjectMissing:
                    pass
                except KubeError as error:
                    if error.passing:
                        surges.append(surge)
                        failure = error
                        continue
                    left.append(surge)
                    drain.warnings.append(
                        f"{operation} left Deployment {surge.namespace}/{surge.name} at {surge.surged_to} "
                        f"replicas instead of {surge.replicas}, and that cannot be undone, because {error}"
                    )
                finally:
                    while drain.warnings:
                        self.say(drain.warnings.pop(0))
            failing_rounds = failing_rounds + 1 if failure else 0
            if failure and failing_rounds >= _MOST_FAILING_ROUNDS:
                raise failure
            if surges:
                await backoff.wait()
        return left

    async def _read_undo(self, operation: str, name: str) -> Undo:
        try:
            annotations = (await read_object(self.client, NODES.path("", name)))["metadata"].get(
                "annotations", {}
            )
            return Undo.model_validate_json(annotations.get(UNDO_NOTE + operation, "{}"))
        except ObjectMissing:
            return Undo()
        except ValidationError:
            self.say(f"The note of {operation} on {name} cannot be read, so a surge of it may be left.")
            return Undo()
