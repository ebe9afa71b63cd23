"""Whether one more node may be taken out. It decides from what it is given, and does no I/O."""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from app.cache.records.nodes import Node
from app.drain.models import listed

_CONTROL_PLANE_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_REMOVAL_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


class Pool(NamedTuple):
    """The nodes that one maintenance selects, and how many of them may be out."""

    owner: str
    nodes: Set[str]
    most: int


class Limits:
    """`unavailable` says why each such node is, and `held` who is working on a node. Both are out."""

    def __init__(
        self,
        pools: Iterable[Pool],
        unavailable: Mapping[str, str],
        held: Mapping[str, str],
        control_plane: Set[str],
    ) -> None:
        self._held = held
        self._out = {**unavailable, **{node: f"held by {holder}" for node, holder in held.items()}}
        self._control_plane = control_plane
        self._control_plane_out = sorted(control_plane & self._out.keys())
        self._pools = [(p, self._if_full(p, self._out), self._if_full(p, held)) for p in pools]

    def why_not(self, node: str, *, urgent: bool = False) -> str | None:
        """An urgent node is about to be lost anyway, so it waits only for the control plane."""
        if node in self._control_plane and (others := [n for n in self._control_plane_out if n != node]):
            return f"{node} is a control-plane node, and another is out: {self._described(others)}."
        if urgent:
            return None
        if node in self._held:
            return f"{node} is {self._out[node]}."
        for pool, full_of_out, full_of_held in self._pools:
            # A node that is out already adds nothing to the count. It still has pods, so it needs a place.
            if node in pool.nodes and (why := full_of_held if node in self._out else full_of_out):
                return why
        return None

    def _if_full(self, pool: Pool, counted: Mapping[str, str]) -> str | None:
        nodes = sorted(pool.nodes & counted.keys())
        if len(nodes) < pool.most:
            return None
        return f"maxUnavailable of {pool.owner} is {pool.most}, and is used up by {self._described(nodes)}."

    def _described(self, nodes: list[str]) -> str:
        return listed([f"{node} ({self._out[node]})" for node in nodes], 3)


def why_unavailable(node: Node) -> str | None:
    if node.unreadable:
        return "unreadable"
    if not node.ready:
        return "not Ready"
    return "cordoned" if node.cordoned else None


def is_control_plane(node: Node) -> bool:
    return any(role in node.labels for role in _CONTROL_PLANE_ROLES)


def is_being_removed(node: Node) -> bool:
    """Autoscalers empty a node behind a taint of their own, and need not cordon it."""
    return node.terminating or any(taint.key in _REMOVAL_TAINTS for taint in node.taints)
