"""What all running drains must know of each other."""

from app.cache.records.pods import Pod
from app.drain.cluster import Cluster
from app.drain.models import Drain
from app.drain.node.budget_gate import BudgetGate
from app.operations.store import OperationStore


class Shared:
    def __init__(self, store: OperationStore[Drain], cluster: Cluster) -> None:
        self.budget_gate = BudgetGate()
        self.outgoing: set[str] = set()  # UIDs of pods whose eviction the cache may not show yet
        self.running: dict[str, Drain] = {}  # working copies, which are ahead of the stored ones
        self._store = store
        cluster.budgets.follow(self.budget_gate.on_budget_change)
        cluster.pods.follow(self._on_pod_change)

    def is_surging(self, deployment_uid: str) -> bool:
        """One surge of a Deployment at a time, so that each starts from, and restores, the owner's count."""
        drains = (self._store.unfinished | self.running).values()
        return any(surge.uid == deployment_uid for drain in drains for surge in drain.surges)

    def _on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.deleted_at):
            self.outgoing.discard(old.uid)
