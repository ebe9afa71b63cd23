"""A trigger in the configuration file, and what GET /v1/triggers shows of it."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from app.cache.records.nodes import Node
from app.common.durations import Duration, format_duration
from app.common.models import Input, Output, ShortName
from app.common.times import is_plausible
from app.drain.models import MAX_NODES
from app.kube.selectors import LabelKey, SelectorText, parse_selector
from app.maintenance.models import MaintenanceOptions, MaintenanceRequest

SIGNS = ("condition", "taint", "label")


def _capitalized(status: object) -> object:
    """Helm and other YAML tools rewrite an unquoted True as true."""
    return str(status).capitalize() if isinstance(status, str | bool) else status


class TriggerMatch(Input):
    """What a node shows: one of `condition`, `taint` and `label`."""

    condition: LabelKey | None = None
    """The type of a node condition, such as KernelDeadlock."""
    status: Annotated[Literal["True", "False", "Unknown"] | None, BeforeValidator(_capitalized)] = None
    """The condition's status. "True" by default."""
    taint: LabelKey | None = None
    """A taint's key, with any value and effect."""
    label: SelectorText | None = None
    """A label selector."""
    lasting: Duration = Field(0, alias="for")
    """How long the node must match without a break."""

    @model_validator(mode="after")
    def _names_one_sign(self) -> Self:
        if sum(getattr(self, sign) is not None for sign in SIGNS) != 1:
            raise ValueError("give exactly one of condition, taint and label")
        if self.status and not self.condition:
            raise ValueError("status belongs to a condition")
        if self.label is not None and not self.label.strip():
            raise ValueError("an empty label selector would match every node")
        if self.condition == "Ready" and self.status in (None, "True"):
            raise ValueError('this would match every healthy node; add status: "False" or status: Unknown')
        return self

    def __str__(self) -> str:
        sign = next(f"{sign} {value}" for sign in SIGNS if (value := getattr(self, sign)))
        status = f"={self.status or 'True'}" if self.condition else ""
        return sign + status + (f" for {format_duration(self.lasting)}" if self.lasting else "")

    def matching_since(self, node: Node, first_seen: datetime) -> datetime | None:
        """None if the node does not match. Only a condition says when it began."""
        if self.label is not None:
            return first_seen if parse_selector(self.label).matches(node.labels) else None
        if self.taint is not None:
            return first_seen if any(taint.key == self.taint for taint in node.taints) else None
        for condition in node.conditions:
            if (condition.type, condition.status) == (self.condition, self.status or "True"):
                began = condition.last_transition_time
                return began if began and is_plausible(began) else first_seen
        return None


class TriggerConfig(Input):
    name: ShortName
    armed: bool = False
    """Until this is true, the trigger only reports."""
    when: TriggerMatch
    max_nodes: Annotated[int, Field(ge=1, le=MAX_NODES)] = 1
    """How many of its nodes may be out at once: in a maintenance, or still cordoned after one."""
    clear_for: Duration = 600
    """An episode ends when its node has been in service for this long without matching."""
    maintenance: MaintenanceOptions = MaintenanceOptions()

    @field_validator("maintenance", mode="before")
    @classmethod
    def _read_text(cls, options: Any) -> Any:
        """The file's numbers and switches arrive as text, which the API's model would refuse."""
        if not isinstance(options, dict):
            return options
        if options.keys() & {"nodes", "nodeSelector"}:
            raise ValueError("leave out nodes and nodeSelector; each maintenance gets the node that matched")
        if isinstance(limit := options.get("maxUnavailable"), str) and limit.isdecimal():
            options = options | {"maxUnavailable": int(limit)}
        return MaintenanceOptions.model_validate(options, strict=False)

    @property
    def urgent(self) -> bool:
        """Its nodes are lost at the deadline, whatever is done."""
        return self.maintenance.drain.deadline is not None

    def request_for(self, node: str) -> MaintenanceRequest:
        options = self.maintenance.model_dump(mode="json", exclude_defaults=True)
        return MaintenanceRequest.model_validate(options | {"nodes": [node]})


NodeStage = Literal["pending", "reported", "waiting", "started", "clearing"]
STAGES: tuple[NodeStage, ...] = get_args(NodeStage)


class TriggerNode(Output):
    name: str
    state: NodeStage
    """`pending`: it has not matched for long enough. `reported`: an armed trigger would act. `waiting`: see
    `message`. `started`: this episode has had its maintenance. `clearing`: the episode is about to end."""
    matching_since: datetime | None
    """Null if it has stopped matching."""
    maintenance: str | None
    """The id of this episode's maintenance, whose record may have expired."""
    message: str


class TriggerView(Output):
    name: str
    armed: bool
    when: TriggerMatch
    max_nodes: int
    halted: bool
    halt_reason: str | None
    """Why it starts nothing now. It resumes when the cause ends."""
    matching: int
    """Nodes that match now, for however long."""
    out: int
    """Nodes that count towards `maxNodes`."""
    nodes: list[TriggerNode]
    """The first 500 nodes that match or are in an episode, by name."""
