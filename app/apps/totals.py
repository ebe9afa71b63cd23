"""Each tenant's requests and limits, as running sums of whole numbers, so that a read costs nothing."""

from app.cache.records.base import share
from app.cache.records.nodes import Node
from app.cache.records.pods import Pod
from app.kube.quantities import LARGEST, millis, units

Sums = tuple[int, int, int, int]  # CPU request and limit in millicores, memory request and limit in bytes
ZERO: Sums = (0, 0, 0, 0)


def sums_of(pod: Pod | None) -> Sums:
    if pod is None or not pod.statuses or pod.finished:
        return ZERO
    started = {status.name for status in pod.statuses}
    cpu_request = cpu_limit = memory_request = memory_limit = 0
    for container in pod.containers:
        if container.name in started and (container.sidecar or not container.init):
            cpu_request += millis(container.requests.get("cpu", "0"))
            cpu_limit += millis(container.limits.get("cpu", "0"))
            memory_request += units(container.requests.get("memory", "0"))
            memory_limit += units(container.limits.get("memory", "0"))
    requests, limits = pod.resources.requests, pod.resources.limits
    return (
        millis(requests["cpu"]) if "cpu" in requests else cpu_request,
        millis(limits["cpu"]) if "cpu" in limits else cpu_limit,
        units(requests["memory"]) if "memory" in requests else memory_request,
        units(limits["memory"]) if "memory" in limits else memory_limit,
    )


def saturated(sums: Sums) -> Sums:
    """For callers, whose integers have 64 bits. The running sums stay exact, so that a pod can leave them."""
    if max(sums) <= LARGEST:
        return sums
    a, b, c, d = (min(amount, LARGEST) for amount in sums)
    return a, b, c, d


class Totals:
    def __init__(self) -> None:
        self.schedulable: dict[str, Sums] = {}  # by tenant
        self.cordoned: dict[str, Sums] = {}
        self._by_node: dict[str, dict[str, Sums]] = {}  # what must change sides with the node
        self._cordoned_nodes: set[str] = set()

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        if old and new and _counts_the_same(old, new):
            return
        for pod, sign in ((old, -1), (new, 1)):
            if pod and (sums := sums_of(pod)) != ZERO:
                side = self.cordoned if pod.node in self._cordoned_nodes else self.schedulable
                _add(side, pod.namespace, sums, sign)
                _add(self._by_node.setdefault(pod.node, {}), pod.namespace, sums, sign)
                if not self._by_node[pod.node]:
                    del self._by_node[pod.node]

    def on_node_change(self, old: Node | None, new: Node | None) -> None:
        node, cordoned = new or old, bool(new and new.cordoned)
        if node is None or cordoned == (node.name in self._cordoned_nodes):
            return
        self._cordoned_nodes ^= {node.name}
        for tenant, sums in self._by_node.get(node.name, {}).items():
            _add(self.cordoned, tenant, sums, 1 if cordoned else -1)
            _add(self.schedulable, tenant, sums, -1 if cordoned else 1)


def _counts_the_same(old: Pod, new: Pod) -> bool:
    return (
        old.containers is new.containers
        and old.resources is new.resources
        and old.node == new.node
        and old.finished == new.finished
        and len(old.statuses) == len(new.statuses) == len(new.containers)
    )


def _add(table: dict[str, Sums], key: str, more: Sums, sign: int) -> None:
    a, b, c, d = table.get(key, ZERO)
    total = (a + sign * more[0], b + sign * more[1], c + sign * more[2], d + sign * more[3])
    if total == ZERO:
        table.pop(key, None)
    else:
        table[key] = share(total) if total == more else total
