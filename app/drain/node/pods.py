"""The pods on one node: a live list, kept current by the cache's changes."""

from collections.abc import Iterator

from app.cache import kinds, live
from app.cache.records.pods import Pod
from app.cache.store import Store
from app.common.tasks import Signal
from app.drain.scheduler import CORDON, tolerates
from app.kube.client import KubeClient


class NodePods:
    def __init__(self, node: str, store: Store[Pod]) -> None:
        self.changed = Signal()
        self._pods: dict[str, Pod] = {}  # by UID
        self._node = node
        self._store = store
        self._gone: set[str] = set()
        self._pinned: set[str] = set()  # they named this node from their creation
        self._listed_at = 0
        self._cache_lists = -1
        self._has_begun = False

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._pods.values())

    def get(self, uid: str) -> Pod | None:
        return self._pods.get(uid)

    def is_misplaced(self, pod: Pod) -> bool:
        """A scheduler put it here in spite of the cordon, as one does whose own cache is behind.

        One that was first seen after its kubelet's report counts too, as nothing tells how it got here.
        """
        return pod.uid not in self._pinned and not tolerates(pod.placement, CORDON)

    @property
    def in_doubt(self) -> bool:
        """Whether changes may have been missed since the last live list."""
        return self._cache_lists != self._store.lists

    def doubt(self) -> None:
        self._cache_lists = -1

    def begin_from_cache(self) -> None:
        """In place of the first live list. The one that confirms the drain finds any pod that this misses."""
        if not self._has_begun:
            self._pods = {pod.uid: pod for pod in self._store.indexed("node", self._node)}
            self._cache_lists, self._has_begun = self._store.lists, True

    def on_change(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.node == self._node:
            # A binding marks a pod as scheduled in the same write. Any other waits for its kubelet to do so.
            if new.scheduled_at is None:
                self._pinned.add(new.uid)
                self.changed()
            known = self._pods.get(new.uid)
            if new.revision > (known.revision if known else self._listed_at):
                self._pods[new.uid] = new
                self.changed()
        elif new is None and old is not None and old.node == self._node:
            self._gone.add(old.uid)
            self._pods.pop(old.uid, None)
            self.changed()

    async def list_live(self, client: KubeClient) -> None:
        cache_lists = self._store.lists
        query = {"fieldSelector": f"spec.nodeName={self._node}"}
        listed, self._listed_at = await live.read_all(client, kinds.PODS, query=query)
        # The watch may have run ahead of the list while that was on its way.
        newer = {uid: pod for uid, pod in self._pods.items() if pod.revision > self._listed_at}
        self._pods = {pod.uid: pod for pod in listed if pod.uid not in self._gone} | newer
        self._cache_lists, self._has_begun = cache_lists, True
