"""The rule `terminatedNodes` at work: it asks the cloud about Nodes that are not Ready, and only about those."""

from typing import TYPE_CHECKING

from app.cache import kinds, live
from app.cache.records.nodes import Node
from app.cleanup import guard
from app.cleanup.cloud_source import AT_ONCE, gathering_evidence
from app.cleanup.deletion import Deletions, why_still_there
from app.cleanup.items import PROTECTED, UNKNOWN, Item
from app.cleanup.source import NoEvidence, Result, Source, Surroundings, Survey
from app.cleanup.verdicts import Keep, LookAgain, Remove, Unknown, Verdict
from app.cloud.interface import Cloud, MachineState
from app.common.times import utcnow
from app.events.event import Actor
from app.kube.errors import Conflict

if TYPE_CHECKING:
    from app.cleanup.rules.terminated_nodes import TerminatedNodes

_SAMPLE = 5


class NodeSource(Source):
    own_width = AT_ONCE

    def __init__(self, rule: "TerminatedNodes", cloud: Cloud, surroundings: Surroundings) -> None:
        self._rule = rule
        self._cloud = cloud
        self._client = surroundings.client
        self._nodes = surroundings.cache.keep(kinds.NODES)
        self._deletions = Deletions(surroundings.client)

    async def ready(self) -> None:
        await self._nodes.settled()

    async def survey(self) -> Survey:
        self._require_nodes()
        suspects = [node for node in self._nodes if self._rule.concerns(node)]
        survey = Survey()
        async with gathering_evidence():
            states = await self._states(suspects)
            blind = set(states.values()) == {"absent"} and not await self._sees_any_machine()
        self._require_nodes()
        for node in suspects:  # after the last read, or a slow pass would count as two
            if item := _describe(node, self._judge(node, states)):
                survey.items.append(item)
        empty = "The cloud knows no machine of this cluster, as happens with another account's credentials"
        survey.implausible = guard.implausible(
            survey.matched, len(self._nodes) - survey.matched, empty if blind and survey.matched else None
        )
        return survey

    async def remove(self, item: Item, actor: Actor) -> Result:
        async with gathering_evidence():
            node = await live.read_one(self._client, kinds.NODES, "", item.name)
            if node is None or node.uid != item.uid:
                return Result("alreadyGone")
            verdict = self._judge(node, await self._states([node]))
        if protected := guard.protection(node.annotations, utcnow()):
            return Result("kept", protected[0], PROTECTED)
        if not isinstance(verdict, Remove):
            return Result("kept", "After a fresh read, it no longer matches.")
        try:
            result = await self._deletions.delete(self._nodes, node, self._require_nodes, "Background")  # type: ignore[arg-type]
        except Conflict:
            return Result("pending", "It changed between the decision and the delete.", retry=True)
        if result.gone:  # held by a finalizer; the next pass shows whether for long
            self._deletions.saw_gone(node.uid)  # nothing else would drop the future
            result.gone, result.outcome = None, "stuck"
        result.reason, result.message = verdict.reason, result.message or verdict.message
        return result

    def _judge(self, node: Node, states: dict[str, MachineState]) -> Verdict:
        visible = self._cloud.can_see(node)
        state = None if visible is False else states.get(self._cloud.machine_id(node.provider_id))
        return self._rule.judge(node, state, bool(visible), utcnow())

    async def _states(self, nodes: list[Node]) -> dict[str, MachineState]:
        ids = {
            self._cloud.machine_id(node.provider_id)
            for node in nodes
            if self._cloud.can_see(node) is not False
        }
        return await self._cloud.machine_states(ids) if ids else {}

    async def _sees_any_machine(self) -> bool:
        ready = [node for node in self._nodes if node.ready and self._cloud.can_see(node)][:_SAMPLE]
        return "present" in (await self._states(ready)).values() or bool(
            await self._cloud.list_assets("Instance")
        )

    def _require_nodes(self) -> None:
        if why := self._nodes.staleness:
            raise NoEvidence(f"Nothing is deleted while {why}.")


def _describe(node: Node, verdict: Verdict) -> Item | None:
    if isinstance(verdict, Keep):
        return None
    item, now = Item("Node", "", node.name, node.uid, UNKNOWN, "kept"), utcnow()
    if isinstance(verdict, Unknown):
        item.message = verdict.why
    elif node.terminating:
        item.reason, item.outcome, item.message = (
            verdict.reason,
            "stuck",
            why_still_there(node, kinds.NODES.resource),
        )
    elif protected := guard.protection(node.annotations, now):
        item.reason, (item.message, item.due_at) = PROTECTED, protected
    elif isinstance(verdict, LookAgain):
        item.reason, item.outcome, item.due_at = verdict.reason, "pending", verdict.at
    else:
        item.reason, item.outcome, item.message, item.matched_since = (
            verdict.reason,
            "wouldDelete",
            verdict.message,
            now,
        )
    return item
