"""Nodes whose machine the cloud has positively reported terminated or absent."""

from datetime import datetime
from typing import ClassVar, Literal, NamedTuple

from app.cache.kinds import NODES
from app.cache.records.nodes import Node
from app.cleanup.cloud_rule import CloudRule
from app.cleanup.limits import mostly_orphaned
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict, remove_at
from app.cleanup.view import KindName
from app.cloud.interface import Cloud, MachineState
from app.common.durations import Duration
from app.common.times import after
from app.kube.selectors import SelectorText, parse_selector


class Machines(NamedTuple):
    """What the cloud has said of the machines of the Nodes that are not Ready."""

    cloud: Cloud
    states: dict[str, MachineState]
    node_count: int = 0
    blind: bool = False  # it knows none of this cluster's machines, not even those of Ready Nodes


class TerminatedNodes(CloudRule):
    default_every: ClassVar[float] = 10

    type: Literal["terminatedNodes"]
    selector: SelectorText | None = None
    match_for: Duration = 30
    min_age: Duration = 0
    """Of the Node. It has no need to wait by default, because a machine exists before its Node."""

    def service_rights(self) -> dict[str, list[KindName]]:
        return {"delete": [NODES]}

    def concerns(self, node: Node) -> bool:
        return not node.ready and parse_selector(self.selector).matches(node.labels)

    def judge(self, node: Node, machines: Machines, now: datetime) -> Verdict:
        here = machines.cloud.can_see(node)
        state = None if here is False else machines.states.get(machines.cloud.machine_id(node.provider_id))
        if not self.concerns(node) or state == "present":
            return Keep("it is Ready, or its machine exists")
        if state is None:
            return Unknown(
                f"Its providerID {node.provider_id!r} is not of this provider, region or subscription."
            )
        if state == "absent" and not here:
            return Unknown(
                "Its machine is not in this region, but neither its providerID nor its labels name a region."
            )
        reason = "InstanceTerminated" if state == "terminated" else "InstanceAbsent"
        verdict = Remove(reason, f"The cloud reports its machine {state}.")
        return remove_at(after(node.created_at, self.min_age), now, verdict)

    def implausible(self, orphaned: int, accounted_for: int, machines: Machines) -> str | None:
        blind = "The cloud knows no machine of this cluster, as happens with another account's credentials"
        return mostly_orphaned(
            orphaned, machines.node_count - orphaned, blind if machines.blind and orphaned else None
        )
