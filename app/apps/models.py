"""What callers send about apps, and what they get back."""

from datetime import datetime
from typing import Annotated, Literal

from app.apps.external.models import External, TargetState
from app.common.models import Input, Line, Output, matching
from app.common.problems import ProblemError
from app.kube.selectors import LABEL_NAME

AppId = Annotated[str, matching(LABEL_NAME, 63, "a label value")]
AppStatus = Literal[
    "unknown", "undeployed", "closed", "stopping", "running", "upgrading", "degraded", "abnormal", "starting"
]


class RegisterRequest(Input):
    alias: Line | None = None
    external: External | None = None
    """Makes the app stand for something outside the cluster."""


class Replicas(Output):
    desired: int
    ready: int


class AppSummary(Output):
    tenant: str
    id: str
    alias: str | None
    status: AppStatus
    billable: bool
    registered: bool
    replicas: Replicas


class AppObject(Output):
    kind: str
    name: str
    uid: str


class AppDetail(AppSummary):
    message: str
    """Why it has this status."""
    warnings: list[str]
    objects: list[AppObject]
    external: External | None
    targets: list[TargetState]


class ContainerView(Output):
    name: str
    image: str
    ready: bool
    restarts: int
    reason: str | None
    """Why it is waiting, or why it ended."""


class PodView(Output):
    name: str
    uid: str
    app: str | None
    version: str | None
    node: str | None
    ip: str | None
    phase: str
    ready: bool
    terminating: bool
    created_at: datetime
    containers: list[ContainerView]


class PodChange(Output):
    type: Literal["added", "modified", "deleted"]
    pod: PodView


class ClaimView(Output):
    name: str
    uid: str
    phase: str
    storage_class: str | None
    volume: str | None
    access_modes: list[str]
    requested_bytes: int
    capacity_bytes: int | None


class Amounts(Output):
    cpu_request_millis: int
    cpu_limit_millis: int
    memory_request_bytes: int
    memory_limit_bytes: int


class TenantResources(Output):
    tenant: str
    schedulable: Amounts
    cordoned: Amounts
    """The pods on cordoned nodes."""


class VolumeType(Output):
    name: str
    provisioner: str
    reclaim_policy: str
    binding_mode: str
    allow_expansion: bool
    default: bool


class Incident(Output):
    pod: str
    pod_uid: str
    container: str
    reason: str
    message: str
    exit_code: int
    count: int
    first_at: datetime
    last_at: datetime


class ScalingRecord(Output):
    id: str
    """The UID of its Event."""
    type: Literal["manual", "hpa"]
    kind: str
    name: str
    rule_id: str | None
    reason: str
    message: str
    count: int
    last_at: datetime


class NotOurs(ProblemError):
    status, code = 409, "object-exists"
    title = "An object of that name exists, and Caretaker did not create it"
