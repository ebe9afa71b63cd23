"""Nodes whose machine the cloud has positively reported terminated or absent."""

from datetime import datetime
from typing import ClassVar, Literal

from app.cache.records.nodes import Node
from app.cleanup.cloud_rule import CloudRule
from app.cleanup.node_source import NodeSource
from app.cleanup.source import Source, Surroundings
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict, remove_at
from app.cloud.interface import Cloud, MachineState
from app.common.durations import Duration
from app.common.times import after
from app.kube.selectors import SelectorText, parse_selector


class TerminatedNodes(CloudRule):
    default_every: ClassVar[float] = 10

    type: Literal["terminatedNodes"]
    selector: SelectorText | None = None
    match_for: Duration = 30
    min_age: Duration = 0
    """Of the Node. It has no need to wait by default, because a machine exists before its Node."""

    def source(self, cloud: Cloud, surroundings: Surroundings) -> Source:
        return NodeSource(self, cloud, surroundings)

    def concerns(self, node: Node) -> bool:
        return not node.ready and parse_selector(self.selector).matches(node.labels)

    def judge(self, node: Node, state: MachineState | None, surely_here: bool, now: datetime) -> Verdict:
        if not self.concerns(node) or state == "present":
            return Keep("it is Ready, or its machine exists")
        if state is None:
            return Unknown(
                f"Its providerID {node.provider_id!r} is not of this provider, region or subscription."
            )
        if state == "absent" and not surely_here:
            return Unknown(
                "Its machine is not in this region, but neither its providerID nor its labels name a region."
            )
        reason = "InstanceTerminated" if state == "terminated" else "InstanceAbsent"
        return remove_at(
            after(node.created_at, self.min_age),
            now,
            Remove(reason, f"The cloud reports its machine {state}."),
        )
