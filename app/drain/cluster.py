"""The cached kinds that drains look at."""

from collections.abc import Iterable

from app.cache import kinds, live
from app.cache.cache import Cache
from app.cache.pods import Pod
from app.drain.classify import daemon_set_of
from app.kube.client import KubeClient


class Cluster:
    def __init__(self, cache: Cache) -> None:
        self.nodes = cache.keep(kinds.NODES)
        self.pods = cache.keep(kinds.PODS)
        self.budgets = cache.keep(kinds.BUDGETS)
        self.daemon_sets = cache.keep(kinds.DAEMON_SETS)

    def pods_on(self, node: str) -> list[Pod]:
        return sorted(self.pods.indexed("node", node), key=lambda pod: (pod.namespace, pod.name))

    async def missing_daemon_sets(self, pods: Iterable[Pod], client: KubeClient) -> set[tuple[str, str]]:
        """With `force` their pods are evicted, so only a live read may call one missing."""
        return {
            key
            for key in set(filter(None, map(daemon_set_of, pods)))
            if not (self.daemon_sets.fresh and self.daemon_sets.get(*key))
            and await live.read_one(client, kinds.DAEMON_SETS, *key) is None
        }
