"""Which node goes next, and which are left out. The roll and its plan decide alike, with no I/O."""

from collections.abc import Collection, Iterable, Set
from typing import Literal, NamedTuple

from app.cache.records.nodes import Node
from app.kube.selectors import parse_selector
from app.maintenance.models import IN_PROGRESS, MaintenanceNode

Verdict = Literal["ready", "paced", "blocked", "refused"]


class Candidate(NamedTuple):
    name: str
    group: str = ""  # its value of the label in `by`
    has_jobs: bool = False
    verdict: Verdict = "ready"

    @property
    def is_stuck(self) -> bool:
        return self.verdict in ("blocked", "refused")


def in_order(candidates: Collection[Candidate]) -> list[Candidate]:
    """Group by group. Jobs go late, to give them time to finish, and what cannot be drained goes last."""
    can_start = {each.group for each in candidates if not each.is_stuck}
    with_jobs = {each.group for each in candidates if each.has_jobs}
    return sorted(
        candidates,
        key=lambda each: (
            (each.group not in can_start, each.group in with_jobs, each.group),
            (each.is_stuck, each.has_jobs, each.verdict != "ready", each.name),
        ),
    )


def current_group(entries: Iterable[MaintenanceNode], queued_groups: Set[str]) -> str | None:
    """The group that must end before another begins, if there is one."""
    begun = [
        (entry.state not in IN_PROGRESS, entry.group)
        for entry in entries
        if entry.group is not None and (entry.state in IN_PROGRESS or entry.group in queued_groups)
    ]
    return min(begun)[1] if begun else None


def why_left_out(entry: MaintenanceNode, node: Node | None, selector: str | None) -> str | None:
    """Why this is not the node that the maintenance was accepted for."""
    if node is None:
        return "It was deleted."
    if node.uid != entry.uid:
        return "It was replaced by another node of its name."
    if not parse_selector(selector).matches(node.labels):
        return "It has stopped matching nodeSelector."
    return None
