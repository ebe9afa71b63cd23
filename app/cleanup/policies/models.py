"""What a policy says, and what its status answers."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, Self

import msgspec
from pydantic import AwareDatetime, StrictBool, ValidationError, field_validator, model_validator

from app.cache.kinds import Kind
from app.cache.records.base import Record, WireObject
from app.cleanup.items import Outcome
from app.cleanup.models import CleanupItem, ReaperTotals
from app.cleanup.rule import KubeRule
from app.cleanup.rules import RULES, AnyRule
from app.common.durations import Duration
from app.common.models import Input, Name, Output, ShortName, explain
from app.kube.resources import GROUP, Resource, own_resource
from app.records.documents import fields_of

POLICIES = own_resource("reaperpolicies", "ReaperPolicy")
CLUSTER_POLICIES = Resource(GROUP, "v1", "clusterreaperpolicies", "ClusterReaperPolicy", namespaced=False)

CHOOSE_NAMESPACES = ("namespaces", "namespaceSelector")  # the fields that a ReaperPolicy's rule lacks
MOST_BYTES = 16 * 2**10  # of a spec, and of a status. Nothing longer is held
SHORTEST_PERIOD = 10


class Refusal(NamedTuple):
    """Why a policy is not Ready."""

    reason: str
    message: str


class PolicySpec(Input):
    service_account_name: Name
    """The policy does only what this ServiceAccount of its namespace may do."""
    armed: StrictBool = False
    """Until this is true, the policy only reports."""
    every: Duration = 600  # long, because each pass with a candidate makes some lists
    """The longest time between passes, of at least 10s. The default is 10m."""
    rule: AnyRule

    @field_validator("every")
    @classmethod
    def _is_not_hasty(cls, every: float) -> float:
        if every < SHORTEST_PERIOD:
            raise ValueError(f"it must be at least {SHORTEST_PERIOD}s; a change wakes the policy in any case")
        return every


class ClusterPolicySpec(PolicySpec):
    service_account_name: Name | None = None  # type: ignore[assignment]
    """The policy does only what this ServiceAccount may do. Without one, it has Caretaker's own rights."""
    service_account_namespace: ShortName | None = None
    """The default is Caretaker's namespace."""

    @model_validator(mode="after")
    def _names_an_account(self) -> Self:
        if self.service_account_namespace and not self.service_account_name:
            raise ValueError("serviceAccountNamespace needs serviceAccountName")
        return self


SPECS: dict[Resource, type[PolicySpec]] = {POLICIES: PolicySpec, CLUSTER_POLICIES: ClusterPolicySpec}


def rules_of(resource: Resource) -> dict[str, type[KubeRule]]:
    return {
        name: rule
        for name, rule in RULES.items()
        if issubclass(rule, KubeRule) and (rule.for_teams or not resource.namespaced)
    }


class PolicyCondition(Output):
    type: Literal["Ready", "Halted"]
    """`Ready` (it is valid, and has the rights that it needs) or `Halted` (it cannot delete now)."""
    status: Literal["True", "False"]
    reason: str
    message: str
    observed_generation: int
    last_transition_time: AwareDatetime


class PolicyStatus(Output):
    """Only Caretaker writes it."""

    installation: str
    """The namespace of the Caretaker that has taken it."""
    observed_generation: int
    """The generation that this status answers."""
    conditions: list[PolicyCondition]
    """For `kubectl wait --for=condition=Ready`."""
    totals: ReaperTotals
    """What it has deleted, and failed to delete."""
    counts: dict[Outcome, int] = {}
    """The last pass's objects, by outcome."""
    candidates: list[CleanupItem] = []
    """The first 10 of them."""
    warnings: list[str] = []
    """The first 5 warnings of the last pass."""


class Policy(Record, frozen=True):
    spec: bytes | None  # None if it is too long
    status: bytes
    installation: str

    @property
    def resource(self) -> Resource:
        return POLICIES if self.namespace else CLUSTER_POLICIES

    @property
    def reaper(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name

    def parse(self) -> PolicySpec | Refusal:
        if self.spec is None:
            return _invalid(f"spec: it may have at most {MOST_BYTES} bytes")
        if (spec := fields_of(self.spec)) is None or self.unreadable:
            return _invalid(f"it cannot be read: {self.unreadable or 'spec is not an object'}")
        if empty := next(_empty_fields(spec, "spec"), None):
            return _invalid(f"{empty}: it has no value; give one, or leave the field out")
        if isinstance(rule := spec.get("rule"), dict):
            if str(rule.get("type")) in RULES.keys() - (offered := rules_of(self.resource)):
                return _invalid(f"spec.rule.type: a {self.resource.kind} takes one of {', '.join(offered)}")
            if self.namespace:
                if field := next((key for key in CHOOSE_NAMESPACES if key in rule), None):
                    return _invalid(f"spec.rule.{field}: a ReaperPolicy works only in its own namespace")
                rule["namespaces"] = [self.namespace]
        try:
            return SPECS[self.resource].model_validate(spec)
        except ValidationError as error:
            mistakes = (explain(each | {"loc": ("spec", *each["loc"])}, RULES) for each in error.errors()[:3])
            return _invalid("; ".join(map(": ".join, mistakes)))


def _invalid(message: str) -> Refusal:
    return Refusal("InvalidSpec", message)


def _empty_fields(fields: Mapping[str, Any], path: str) -> Iterator[str]:
    """`selector:` with nothing after it would otherwise select everything."""
    for key, value in fields.items():
        if value is None:
            yield f"{path}.{key}"
        elif isinstance(value, dict) and path.count(".") < 4:
            yield from _empty_fields(value, f"{path}.{key}")


class _WirePolicy(WireObject[Policy], frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    def annotations(self) -> Mapping[str, str]:
        return {}  # none is read, and they can be long

    def compact(self) -> Policy:
        spec = bytes(self.spec) if len(self.spec) <= MOST_BYTES else None
        status = bytes(self.status) if len(self.status) <= 2 * MOST_BYTES else b"{}"
        installation = str((fields_of(status) or {}).get("installation", ""))
        policy = Policy(*self.common(), spec, status, installation)
        return msgspec.structs.replace(policy, labels={}, owners=(), finalizers=())


KINDS = {resource: Kind(resource, _WirePolicy, page_size=100) for resource in SPECS}
