"""An item of the blocker report."""

from typing import NamedTuple

from app.cache.records.pods import Pod
from app.common.models import Output
from app.drain.models import Blocker, BlockerReason

_MOST_OBJECTS = 20


class UndrainableWorkload(Output):
    tenant: str
    workload: str
    """Such as `Deployment shop/web`. A workload has an item for each reason."""
    reason: BlockerReason
    pods: list[str]
    """Those that would stay, as `namespace/name`."""
    nodes: list[str]
    """Those whose drain they would block."""
    objects: list[str]
    """What to look at. At most 20."""
    message: str
    """The cause and the cure, for one of the pods."""
    group: str | None = None
    """With `groupBy`, the value of that label on the namespace."""


class Finding(NamedTuple):
    """Cheap to collect. Only those on the page that is asked for become items."""

    workload: str
    reason: BlockerReason
    pods: list[Pod]
    blockers: list[Blocker]  # one may stand for many pods

    @property
    def tenant(self) -> str:
        return self.pods[0].namespace

    @property
    def key(self) -> str:
        return f"{self.tenant} {self.workload:.400} {self.reason}"

    @property
    def size(self) -> int:
        """Roughly that of its JSON."""
        return 500 + len(self.pods) * (len(self.pods[0].full_name) + len(self.pods[0].node) + 6)

    def describe(self, group: str | None) -> UndrainableWorkload:
        return UndrainableWorkload(
            tenant=self.tenant,
            workload=self.workload,
            reason=self.reason,
            pods=sorted(pod.full_name for pod in self.pods),
            nodes=sorted({pod.node for pod in self.pods}),
            objects=sorted({name for each in self.blockers for name in each.objects})[:_MOST_OBJECTS],
            message=min(each.message for each in self.blockers),
            group=group,
        )
