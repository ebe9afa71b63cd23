"""The record of a PodDisruptionBudget."""

from app.cache.records.base import Record, Wire, WireObject
from app.cache.records.pods import Pod
from app.kube.selectors import LabelSelector, Selector


class Budget(Record, frozen=True):
    selector: Selector | None
    min_available: int | str | None
    max_unavailable: int | str | None
    always_allow_unready: bool
    observed: bool  # the status describes the current spec
    allowed: int
    healthy: int
    desired_healthy: int
    expected: int
    disrupted: frozenset[str]  # pods whose eviction is charged, and not yet seen by the controller
    sync_failure: str

    def covers(self, pod: Pod) -> bool:
        """An empty selector matches every pod of the namespace, and a null one none."""
        return (
            self.selector is not None
            and self.namespace == pod.namespace
            and self.selector.matches(pod.labels)
        )


class _Spec(Wire, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class _Condition(Wire, frozen=True):
    reason: str = ""
    message: str = ""


class _Status(Wire, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, str | None] | None = None
    conditions: tuple[_Condition, ...] = ()


def _amount(value: int | str | None) -> int | str | None:
    """The API server allows a percentage any number of leading zeros, and Python's `int` does not."""
    return f"{int(value.removesuffix('%').lstrip('0') or 0)}%" if isinstance(value, str) else value


class WireBudget(WireObject[Budget], frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def compact(self) -> Budget:
        spec, status = self.spec, self.status
        return Budget(
            *self.common(),
            selector=None if spec.selector is None else spec.selector.compile(),
            min_available=_amount(spec.min_available),
            max_unavailable=_amount(spec.max_unavailable),
            always_allow_unready=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            observed=status.observed_generation >= self.metadata.generation,
            allowed=status.disruptions_allowed,
            healthy=status.current_healthy,
            desired_healthy=status.desired_healthy,
            expected=status.expected_pods,
            disrupted=frozenset(status.disrupted_pods or ()),
            sync_failure=next((c.message for c in status.conditions if c.reason == "SyncFailed"), ""),
        )
