"""What a drain is asked, and what it reports."""

import re
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AwareDatetime, Field, StrictBool, StrictInt, field_validator, model_validator

from app.common.durations import Duration, PositiveDuration, format_duration
from app.common.models import DNS_SUBDOMAIN, Input, Line, Name, Output
from app.common.problems import ProblemError
from app.common.times import utcnow
from app.kube.managed_fields import FieldManager
from app.kube.selectors import SelectorText
from app.operations.models import Operation, Progress, State

MAX_NODES = 1000
MAX_TIMED_NODES = 200  # a larger drain's record has no room for the end of each turn
# These keep the stored record, which is one object in etcd, well under its limit of 1.5 MiB.
MAX_BLOCKERS = 100
MAX_BLOCKER_BYTES = 100_000
MAX_VOLUMES = 300
MAX_DELETION_BYTES = 8000
MAX_TAKEOVER_BYTES = 100_000
ANY_VOLUME = "*"

Action = Literal["evict", "skip", "refuse"]
BlockerReason = Literal[
    "Unmanaged",
    "LocalStorage",
    "DaemonSet",
    "DisruptionBudget",
    "MultipleDisruptionBudgets",
    "AdmissionWebhook",
    "Finalizer",
    "NodeUnreachable",
    "Returning",
    "NoCapacity",
    "ReplacementNotReady",
    "VolumeAttached",
    "Throttled",
    "Terminating",
    "Forbidden",
    "ClusterUnavailable",
    "WaitingToFinish",
    "DoNotDisrupt",
]


class NodeChoice(Input):
    nodes: Annotated[list[Name], Field(min_length=1, max_length=MAX_NODES)] | None = None
    """The nodes, by name."""
    node_selector: SelectorText | None = None
    """A label selector for the nodes, instead of `nodes`."""

    @field_validator("nodes")
    @classmethod
    def _each_once(cls, nodes: list[str] | None) -> list[str] | None:
        return nodes and list(dict.fromkeys(nodes))

    @model_validator(mode="after")
    def _choose_nodes_one_way(self) -> Self:
        if (self.nodes is None) == (self.node_selector is None):
            raise ValueError("give either nodes or nodeSelector")
        if self.node_selector is not None and not self.node_selector.strip():
            raise ValueError("an empty nodeSelector would drain every node, so it is refused")
        return self


class DrainOptions(Input):
    """How a node is drained."""

    pod_selector: SelectorText | None = None
    """Only pods with these labels must leave."""
    force: StrictBool = False
    """Allows pods that nothing will recreate. Never bypasses a budget."""
    ignore_daemon_sets: StrictBool = True
    """Leaves the pods of DaemonSets where they are. If false, a node that has one is refused."""
    delete_empty_dir_data: StrictBool = False
    """Allows pods with an `emptyDir`, whose data is lost."""
    grace_period_seconds: Annotated[StrictInt, Field(ge=-(2**31), lt=2**31)] | None = None
    """Null or negative means the pod's own."""
    timeout: Duration = 3600
    """For each node, by the clock. 0 is none."""
    give_up_after: Duration | None = None
    """Fail a node when waiting has not helped any of its remaining pods for this long. Null or 0 is off."""
    disable_eviction: StrictBool = False
    """Delete instead of evict, which bypasses budgets. Needs `create` on `drains/override`."""
    skip_wait_for_delete_timeout: Duration | None = None
    """Stop waiting for a pod whose deletionTimestamp is this far past. Null or 0 is off."""
    reason: Line | None = None
    """Shown on the node and in its Events."""
    uncordon_on_failure: StrictBool = False
    """Put a node back into service if its drain fails. A maintenance always does."""
    max_parallel_nodes: Annotated[StrictInt, Field(ge=1, le=MAX_NODES)] = 1
    """How many nodes are emptied at once. A maintenance has `maxUnavailable` instead."""
    surge: StrictBool = False
    """Grow a Deployment for a moment where it would otherwise block the drain or have no Ready pod."""
    wait_for_replacements: StrictBool = False
    """One pod of an owner at a time, the next when the replacement is Ready."""
    wait_for_volume_detach: StrictBool = False
    """A node is not done while the volumes of its evicted pods are attached."""
    wait_for_jobs: StrictBool = False
    """Running pods of Jobs finish by themselves. Other pods leave meanwhile."""
    wait_for_pods: SelectorText | None = None
    """The same, for the pods with these labels."""
    honor_do_not_disrupt: StrictBool = False
    """Wait for pods with Karpenter's `do-not-disrupt`, `safe-to-evict: "false"` or `caretaker.internal/keep`."""
    deadline: PositiveDuration | None = None
    """From the start. Pods are deleted in time for it, whatever budgets and marks say. Needs `drains/override`."""

    @field_validator("wait_for_pods")
    @classmethod
    def _select_something(cls, selector: str | None) -> str | None:
        if selector is not None and not selector.strip():
            raise ValueError("an empty selector would wait for every pod, so it is refused")
        return selector

    @property
    def overrides_budgets(self) -> bool:
        """Whether asking for it needs `create` on `drains/override`."""
        return self.disable_eviction or self.deadline is not None

    def for_node(self, name: str) -> "DrainRequest":
        options = self.model_dump(mode="json", include=set(DrainOptions.model_fields))
        return DrainRequest.model_validate(options | {"nodes": [name]})


class DrainRequest(DrainOptions, NodeChoice):
    pass


class Blocker(Output):
    node: str
    pod: str | None
    """`namespace/name`, or null when the whole node is blocked."""
    reason: BlockerReason
    objects: list[str] = []
    """What to look at: the budgets, webhook, finalizers or owner."""
    since: datetime = Field(default_factory=utcnow)
    waiting_helps: bool
    message: str


class NodeProgress(Output):
    name: str
    uid: str
    state: State = "queued"
    progress: Progress = Field(default_factory=Progress)
    started_at: datetime | None = None
    finished_at: datetime | None = None
    """When its turn ended. It stays null in a drain of more than 200 nodes."""
    error: str | None = None
    """The type of the problem that failed this node, or for which a queued one was set aside."""
    volumes: list[str] = []
    """With `waitForVolumeDetach`, the volumes of its evicted pods, until it is done. `*` if too many."""
    staying_pods: int = 0
    """Once it is drained, the unfinished pods that stay on it only because `podSelector` leaves them out."""


class SavedAutoscaler(Output):
    name: str
    uid: str
    min_replicas: int
    max_replicas: int
    raised_at: AwareDatetime | None = None
    """When its bounds were raised, or its controller last went by the old ones."""
    raised_revision: int = 0
    """Its resource version at `raisedAt`. Only a later status can show that its controller has seen the surge."""


class Surge(Output):
    """A Deployment that is larger for now, with what it will be put back to."""

    node: str
    namespace: str
    name: str
    uid: str
    generation: int
    replicas: int
    surged_to: int
    autoscaler: SavedAutoscaler | None
    raised: bool = False
    ending: bool = False
    """Caretaker has begun to put the count back."""
    field_managers: list[FieldManager] | None = None
    """Who owned the count and the autoscaler's bounds before, for server-side apply. Null if not known."""


class Drain(Operation):
    INTENT: ClassVar[frozenset[str]] = Operation.INTENT | {"maintenance", "taken_over"}

    request: DrainRequest
    maintenance: str | None = None
    """The maintenance that started it."""
    taken_over: dict[str, str] = {}
    """The nodes that it has lost to a drain with a deadline, each with that drain."""
    nodes: list[NodeProgress]
    surges: list[Surge] = []
    blockers: list[Blocker] = []
    blockers_omitted: int = 0
    """Blockers beyond the 100, or 100 kB, that are stored."""
    deleted_at_deadline: list[str] = []
    """The pods that were deleted to meet the deadline, as `namespace/name`."""
    deleted_at_deadline_omitted: int = 0
    """Such pods beyond the 8 kB of names that are stored. The audit log names them all."""

    def note_end_of_turn(self, node: NodeProgress, now: datetime) -> None:
        if len(self.nodes) <= MAX_TIMED_NODES:
            node.finished_at = node.finished_at or now

    @property
    def held_nodes(self) -> list[str]:
        return [node.name for node in self.nodes if node.name not in self.taken_over]

    @property
    def has_room_for_takeover(self) -> bool:
        return sum(len(node) + len(drain) for node, drain in self.taken_over.items()) < MAX_TAKEOVER_BYTES

    @classmethod
    def fill_in(cls, fields: dict[str, Any], stored: dict[str, Any]) -> None:
        """It holds every node that its record names, whatever else is wrong with it."""
        listed = [each for each in _list_at(fields, "nodes") if isinstance(each, dict)]
        written = [each.get("name") for each in _list_at(stored, "nodes") if isinstance(each, dict)]
        written += _list_at(stored.get("request"), "nodes")
        names = list(
            dict.fromkeys(n for n in written if isinstance(n, str) and re.fullmatch(DNS_SUBDOMAIN, n))
        )
        known = {each["name"] for each in listed if isinstance(each.get("name"), str)}
        fields["nodes"] = listed + [{"name": name, "uid": ""} for name in names if name not in known]
        if names:
            fields.setdefault("request", {"nodes": names[:MAX_NODES]})


def _list_at(part: object, key: str) -> list[Any]:
    return list(part[key]) if isinstance(part, dict) and isinstance(part.get(key), list) else []


class PlannedPod(Output):
    node: str
    pod: str
    action: Action
    reasons: list[str]


class Plan(Output):
    verdict: Literal["ready", "paced", "blocked", "refused"]
    pods: list[PlannedPod]
    blockers: list[Blocker]
    warnings: list[str]
    deleted_at_deadline: list[str] = []
    """The pods that the deadline is expected to delete, as `namespace/name`."""


class CordonRequest(Input):
    reason: Line | None = None


class NodeView(Output):
    name: str
    zone: str | None = None
    """Its label `topology.kubernetes.io/zone`."""
    ready: bool
    pod_count: int
    cordoned: bool
    cordoned_by: str | None
    """The caller, for a cordon set through Caretaker. Otherwise the program that set it."""
    cordon_reason: str | None
    drain: str | None
    """The unfinished drain that holds it."""
    maintenance: str | None = None
    """The maintenance that has it out."""


class NodeHeld(ProblemError):
    status, code, title = 409, "node-held", "Another operation holds the node"

    def __init__(self, node: str, holder: str, kind: str = "drain") -> None:
        detail = f"{holder} holds the node {node}. Wait for it, or cancel it."
        super().__init__(detail, node=node, **{kind: holder})


class NodeTakenOver(ProblemError):
    status, code, title = 409, "node-taken-over", "A drain with a deadline took the node over"

    def __init__(self, node: str, drain: str) -> None:
        detail = f"{drain}, which has a deadline, took {node} over. This drain leaves that node as it is."
        super().__init__(detail, drain=drain, node=node)


class PodsRefused(ProblemError):
    status, code, title = 409, "pods-refused", "The options do not allow some pods to be removed"

    def __init__(self, blockers: list[Blocker]) -> None:
        pods = list(dict.fromkeys(str(blocker.pod) for blocker in blockers))
        super().__init__(
            f"The options do not allow removing {listed(pods)}.",
            blockers=[blocker.model_dump(mode="json") for blocker in blockers],
        )


class NodeGone(ProblemError):
    status, code, title = 409, "node-gone", "The node was deleted or replaced"

    def __init__(self, node: str, *, replaced: bool) -> None:
        how = "replaced by another of its name" if replaced else "deleted"
        super().__init__(f"The node {node} was {how} after the drain was accepted.")
        self.replaced = replaced


class TimedOut(ProblemError):
    status, code, title = 504, "drain-timed-out", "The node was not empty in time"

    def __init__(self, node: NodeProgress, timeout: float, blockers: list[Blocker]) -> None:
        reasons = ", ".join(sorted({blocker.reason for blocker in blockers}))
        super().__init__(
            f"After {format_duration(timeout)}, {node.name} still had "
            f"{node.progress.total - node.progress.done} of {node.progress.total} pods"
            + (f", held up by: {reasons}." if reasons else ".")
        )


class NodeBlocked(ProblemError):
    status, code, title = 409, "node-blocked", "Waiting will not empty the node"

    def __init__(self, blocker: Blocker, *, set_aside: bool = False) -> None:
        super().__init__(f"{blocker.node} is blocked. {blocker.pod or blocker.node}: {blocker.message}")
        self.set_aside = set_aside  # it gets a second turn, after the other nodes


class NodesFailed(ProblemError):
    status, code, title = 409, "nodes-failed", "Some nodes could not be drained"

    def __init__(self, nodes: list[str], first: ProblemError | None) -> None:
        cause = f" {first.problem.detail}" if first else ""
        super().__init__(f"Could not drain {listed(nodes)}.{cause}", nodes=nodes[:100])


def listed(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
