"""What a maintenance is asked, and what it reports."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AwareDatetime,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from app.common.durations import PositiveDuration
from app.common.models import DNS_SUBDOMAIN, Input, Output, ShortName
from app.drain.models import MAX_NODES, Blocker, DrainOptions, NodeChoice
from app.kube.reviews import API_GROUP, Right
from app.kube.selectors import LabelKey
from app.maintenance.actions.models import ActionProgress
from app.maintenance.config import BUILT_IN_ACTIONS, AlertPattern
from app.maintenance.windows import Window
from app.operations.models import Operation

MAX_WINDOWS = 20
PERCENTAGE = r"(?:[1-9][0-9]?|100)%"
NEEDS_EMPTY_NODE = (
    "a Job or webhook needs an empty node, so leave out drain.podSelector, or use manual or none"
)

NodeState = Literal["queued", "draining", "acting", "returning", "succeeded", "failed", "skipped"]
IN_PROGRESS: tuple[NodeState, ...] = ("draining", "acting", "returning")


def _count_or_percentage(value: object) -> int | str:
    if type(value) is int and 1 <= value <= MAX_NODES:
        return value
    if isinstance(value, str) and len(value) > 4:
        raise ValueError('expected a whole number, or a percentage such as "10%" of at most 4 characters')
    if isinstance(value, str) and re.fullmatch(PERCENTAGE, value):
        return value
    raise ValueError(f'expected a whole number from 1 to {MAX_NODES}, or a percentage from "1%" to "100%"')


CountOrPercentage = Annotated[
    int | str,
    PlainValidator(_count_or_percentage),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "integer", "minimum": 1, "maximum": MAX_NODES},
                {"type": "string", "pattern": f"^{PERCENTAGE}$", "maxLength": 4},
            ]
        }
    ),
]


class MaintenanceDrain(DrainOptions):
    """A drain's options. Nobody is in a hurry, so Jobs and marked pods are waited for by default."""

    wait_for_jobs: StrictBool = True
    """Running pods of Jobs finish by themselves. Other pods leave meanwhile."""
    honor_do_not_disrupt: StrictBool = True
    """Wait for pods with Karpenter's `do-not-disrupt`, `safe-to-evict: "false"` or `caretaker.internal/keep`."""

    @field_validator("max_parallel_nodes")
    @classmethod
    def _one_node_each(cls, count: int) -> int:
        if count != 1:
            raise ValueError("each node gets a drain of its own, so set maxUnavailable instead")
        return count


class MaintenanceOptions(Input):
    """Every field of a maintenance but its nodes."""

    by: LabelKey | None = None
    """A node label, such as `topology.kubernetes.io/zone`. The nodes with one value end before the next begin."""
    max_unavailable: CountOrPercentage = 1
    """How many of its nodes may be cordoned or not Ready, for any cause. Percentages round down, to 1 at least."""
    windows: Annotated[list[Window], Field(max_length=MAX_WINDOWS)] = []
    """When drains and actions may start. With none, any time will do."""
    drain: MaintenanceDrain = MaintenanceDrain()
    """How each node is drained. `waitForJobs` and `honorDoNotDisrupt` default to true here."""
    action: ShortName = "manual"
    """What a drained node gets: `manual`, `none`, or a name under `actions` in the configuration file."""
    return_timeout: PositiveDuration = 3600
    """After its action, a node fails if it and its DaemonSets' pods are not Ready within this time."""
    max_failures: Annotated[StrictInt, Field(ge=0, le=MAX_NODES)] = 0
    """With more failed nodes than this, nothing more starts, and the maintenance fails."""
    pause_while_alerts: AlertPattern | None = None
    """A pattern of alert names. The next node waits while one fires, or while Prometheus gives no answer."""
    paused: StrictBool = False
    """While true, no further node starts. It is the only field that may change."""

    @field_validator("action")
    @classmethod
    def _gets_an_empty_node(cls, action: str, info: ValidationInfo) -> str:
        drain = info.data.get("drain")
        if action not in BUILT_IN_ACTIONS and drain and (drain.pod_selector or "").strip():
            raise ValueError(NEEDS_EMPTY_NODE)
        return action

    def most_unavailable(self, selected: int) -> int:
        limit = self.max_unavailable
        return limit if isinstance(limit, int) else max(1, selected * int(limit[:-1]) // 100)

    def further_rights(self) -> list[Right]:
        """What its author needs besides `create` on `maintenances`. The admission policy asks the same."""
        rights = []
        if self.action not in BUILT_IN_ACTIONS:
            rights.append(Right("use", API_GROUP, "actions", name=self.action))
        if self.drain.overrides_budgets:
            rights.append(Right("create", API_GROUP, "drains", "override"))
        return rights


class MaintenanceRequest(MaintenanceOptions, NodeChoice):
    """Which nodes to take out, how many at once and when, and what to do to each."""


class ReleaseRequest(Input):
    failed: StrictBool = False
    """The work on the node failed, so it stays cordoned and counts towards `maxFailures`."""


class NodeRelease(Output):
    """Someone's word that the manual work on a node is over."""

    node: str
    by: str
    failed: bool = False


class MaintenanceNode(Output):
    name: str
    uid: str
    state: NodeState = "queued"
    message: str | None = None
    """What it is waiting for, or why it failed or was skipped."""
    group: str | None = None
    """Its value of the label in `by`, from the start of its turn."""
    drain: str | None = None
    """The id of its latest drain."""
    attempt: int = 0
    """How many drains it has had. A window that closes in mid-drain leads to another."""
    was_cordoned: bool = False
    """It was cordoned beforehand, so it stays cordoned afterwards."""
    taken_from: str | None = None
    """The maintenance from which a deadline took it after its action began. It returns only if that succeeds."""
    action: ActionProgress | None = None
    """The course of a Job or webhook."""
    started_at: AwareDatetime | None = None
    returning_since: AwareDatetime | None = None
    finished_at: AwareDatetime | None = None


class Maintenance(Operation):
    # What any replica may write. store.py says where each field is kept.
    INTENT: ClassVar[frozenset[str]] = Operation.INTENT | {"applied", "trigger", "paused_by", "releases"}

    request: MaintenanceRequest
    applied: bool = False
    """It was made through the Kubernetes API, as by `kubectl apply`, and so never expires."""
    trigger: str | None = None
    """The trigger that started it."""
    paused_by: str | None = None
    """Who paused it through the API. `request.paused` pauses it too."""
    releases: list[NodeRelease] = []
    """The `acting` nodes that have been released, until the maintenance has moved them on."""
    waiting_for: str | None = None
    """Why nothing moves, and when the next window opens."""
    nodes: list[MaintenanceNode] = []
    """Chosen when it is accepted. Nodes that join later are left alone."""

    @property
    def accepted(self) -> bool:
        return bool(self.nodes)

    @property
    def expires(self) -> bool:
        """An applied one stays, or the next sync from git would run it again."""
        return not self.applied

    @property
    def paused(self) -> bool:
        return self.request.paused or self.paused_by is not None

    @property
    def is_urgent(self) -> bool:
        """Its node is about to be lost, so it waits for neither `maxUnavailable` nor the node's holder."""
        return self.trigger is not None and self.request.drain.deadline is not None

    @property
    def in_progress(self) -> list[MaintenanceNode]:
        return [node for node in self.nodes if node.state in IN_PROGRESS]

    @property
    def failed_nodes(self) -> list[MaintenanceNode]:
        return [node for node in self.nodes if node.state == "failed"]

    @property
    def has_failed(self) -> bool:
        return len(self.failed_nodes) > self.request.max_failures

    def release_of(self, node: str) -> NodeRelease | None:
        return next((release for release in self.releases if release.node == node), None)

    @classmethod
    def fill_in(cls, fields: dict[str, Any], stored: dict[str, Any]) -> None:
        """Its nodes stay on record, so that it holds them and a cancel can put them back."""
        entries = fields.get("nodes")
        names = (
            [each.get("name") for each in entries if isinstance(each, dict)] if type(entries) is list else []
        )
        valid = [name for name in names if isinstance(name, str) and re.fullmatch(DNS_SUBDOMAIN, name)]
        fields.setdefault(
            "request", {"nodes": valid[:MAX_NODES]} if valid else {"nodeSelector": "unreadable"}
        )


class PlannedNode(Output):
    name: str
    group: str | None = None
    """Its value of the label in `by`."""
    verdict: Literal["ready", "paced", "blocked", "refused"]
    """As in the plan of a drain of this node alone."""
    blockers: list[Blocker] = []


class MaintenancePlan(Output):
    verdict: Literal["ready", "paced", "blocked", "refused"]
    """The worst of its nodes' verdicts."""
    max_unavailable: int
    """As a number of nodes."""
    waiting_for: str | None = None
    """Why the first node could not start now."""
    nodes: list[PlannedNode]
    """In the order in which they would be taken now."""
    warnings: list[str] = []
