"""What each command reads of the cluster before it begins, and what it does without."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from app.cache import kinds
from app.cache.kinds import Kind
from app.cache.records.pods import Pod
from app.common.problems import Forbidden
from app.common.tasks import Tasks, for_each
from app.drain.cluster import daemon_set_of
from app.drain.models import DrainOptions, NodeChoice
from app.kube.client import KubeClient, decode
from app.kube.errors import KubeError
from app.kube.selectors import parse_selector
from app.local.cache import WHOLE, LocalCache, Part, Selection

SMALL_CLUSTER = 1000  # pods; to list so many takes less time than a person notices
_FEW_NODES = 20
_FEW_NAMESPACES = 40  # each takes three or four connections
_NAMESPACES_AT_ONCE = 2

_WORKLOADS: tuple[Kind[Any], ...] = (kinds.DEPLOYMENTS, kinds.REPLICA_SETS, kinds.STATEFUL_SETS)
FORECAST: tuple[Kind[Any], ...] = (kinds.NODES, kinds.BUDGETS, *_WORKLOADS)
_EXTRAS: tuple[Kind[Any], ...] = (kinds.DAEMON_SETS, kinds.AUTOSCALERS, kinds.CLAIMS, kinds.VOLUMES)
_NUMEROUS: tuple[Kind[Any], ...] = (kinds.PODS, kinds.DEPLOYMENTS, kinds.REPLICA_SETS, kinds.CLAIMS)
_OPTIONS: dict[str, tuple[Kind[Any], ...]] = {
    "surge": (*FORECAST, kinds.AUTOSCALERS, kinds.CLAIMS),
    "waitForReplacements": _WORKLOADS,
    "waitForVolumeDetach": (kinds.CLAIMS, kinds.ATTACHMENTS),
}
_UNFORESEEN = "whether a workload loses all its replicas, a budget never opens, or a pod fits nowhere else"


class _Count(msgspec.Struct, rename="camel"):
    remaining_item_count: int | None = None
    more: str = msgspec.field(default="", name="continue")


class _FirstPage(msgspec.Struct):
    metadata: _Count


class Scope:
    def __init__(self, cache: LocalCache, client: KubeClient, tasks: Tasks) -> None:
        self._tasks = tasks
        self._cache = cache
        self._client = client

    async def require(self, parts: Iterable[Part[Any]], purpose: str = "This command") -> None:
        if refused := await self.refused(parts):
            raise Forbidden(f"{purpose} needs the right to read {', '.join(refused)}, which you do not have.")

    async def refused(self, parts: Iterable[Part[Any]]) -> list[str]:
        """Wait for their first lists, and name the kinds that the person may not read."""
        refused = []
        for part in list(parts):
            await part.store.settled()
            if part.is_refused:
                refused.append(part.store.kind.resource.name)
            elif part.error and not part.store.fresh:
                raise part.error
        return list(dict.fromkeys(refused))

    async def nodes(self, names: Sequence[str]) -> None:
        """These nodes and their pods, with no more rights than kubectl needs for them."""
        read, is_few = self._cache.read, len(names) <= _FEW_NODES
        pods = read(kinds.PODS, [Selection(node=name) for name in names] if is_few else [WHOLE])
        nodes = self._cache.watch(kinds.NODES).parts
        if (is_few and WHOLE not in nodes) or await self.refused(read(kinds.NODES)):
            await self.require(read(kinds.NODES, [Selection(name=name) for name in names]))
        await self.require(pods)

    async def names(self, choice: NodeChoice) -> list[str]:
        if choice.nodes:
            return choice.nodes
        await self.require(self._cache.read(kinds.NODES), "Choosing nodes by their labels")
        matches = parse_selector(choice.node_selector).matches
        return [node.name for node in self._cache.watch(kinds.NODES) if matches(node.labels)]

    async def drain(self, names: Sequence[str], options: DrainOptions, *, thorough: bool = False) -> None:
        """In a large cluster, a drain begins without the forecast unless an option rests on it."""
        budgets, chosen = self._cache.read(kinds.BUDGETS), options.model_dump()
        is_small = asyncio.ensure_future(self._is_small())
        try:
            await self.nodes(names)
            thorough = await is_small or thorough
        finally:
            is_small.cancel()
        self._cache.spares_first_list = not thorough
        needs = {option: needed for option, needed in _OPTIONS.items() if chosen[option]}
        if thorough:
            await self.everything(with_pods=bool(needs))
        elif needs:
            await self._neighbours(names, all_first=options.wait_for_volume_detach)
        else:
            await self.refused(budgets)
            self._cache.blind_spot = (
                f"To begin at once in a large cluster, it did not foresee {_UNFORESEEN}. --dry-run does."
            )
        for option, needed in needs.items():
            parts = (self._cache.watch(kind).parts.values() or self._cache.read(kind) for kind in needed)
            await self.require([part for some in parts for part in some], f"To set {option}, a drain")

    async def everything(self, *, with_pods: bool = False) -> None:
        """All that a forecast looks at. If it cannot be made, the other nodes' pods are of no use."""
        read = self._cache.read
        extras = [part for kind in _EXTRAS for part in read(kind)]
        refused = await self.refused([part for kind in FORECAST for part in read(kind)])
        if with_pods or not refused:
            await self.require(read(kinds.PODS))
        with contextlib.suppress(KubeError):  # a forecast says itself which of these it lacks
            await self.refused(extras)
        self._note(refused)

    async def all_read(self) -> None:
        await self._cache.watch(kinds.PODS).until(lambda: not self._cache.unread)

    async def _neighbours(self, names: Sequence[str], *, all_first: bool) -> None:
        """The namespaces of the pods that may have to leave, and of any that arrives.

        The drain begins when the first is read, and each pod waits for its own.
        """
        cache, pods, wanted = self._cache, self._cache.watch(kinds.PODS), set(names)

        def may_leave(pod: Pod) -> bool:
            return pod.node in wanted and daemon_set_of(pod) is None

        def read_for(pod: Pod) -> list[Part[Any]]:
            needed = [kind for kind in _NUMEROUS if pod.claims or kind is not kinds.CLAIMS]
            return [part for kind in needed for part in cache.read(kind, [Selection(pod.namespace)])]

        def on_pod_change(old: Pod | None, new: Pod | None) -> None:
            if new and not old and may_leave(new) and new.namespace not in waiting:
                read_for(new)

        async def read(namespace: str) -> None:
            waiting.remove(namespace)
            for part in [p for pod in filter(may_leave, pods.in_namespace(namespace)) for p in read_for(pod)]:
                await part.store.settled()  # one that failed makes its kind stale, which the drain reports
            cache.have_read([namespace])

        async def read_the_rest() -> None:
            if len(waiting) > _FEW_NAMESPACES:
                with contextlib.suppress(KubeError):
                    if not await self.refused([part for kind in _NUMEROUS for part in cache.read(kind)]):
                        return cache.have_read(waiting)
            return await for_each(sorted(waiting), read, at_once=_NAMESPACES_AT_ONCE)

        waiting = {pod.namespace for pod in pods if may_leave(pod)}
        if not waiting:
            return await self.everything(with_pods=True)
        waiting.remove(first := min(waiting))
        cache.unread.update(waiting)
        for kind in (*FORECAST, kinds.AUTOSCALERS, kinds.CLAIMS):
            cache.read(kind, [Selection(first) if kind in _NUMEROUS else WHOLE])
        pods.follow(on_pod_change)
        # Someone with rights in only some namespaces must be refused before anything changes.
        counts = await asyncio.gather(*(self._count(kind) for kind in _NUMEROUS if kind is not kinds.PODS))
        if all_first or None in counts:
            await read_the_rest()
        await self.require(pods.parts.values())
        self._note(await self.refused(p for kind in FORECAST for p in cache.watch(kind).parts.values()))
        if cache.unread:
            self._tasks.spawn("read namespaces", read_the_rest())
        return None

    def _note(self, refused: list[str]) -> None:
        why = f"You may not list {', '.join(refused)}, so it could not foresee {_UNFORESEEN}."
        self._cache.blind_spot = why if refused else None

    async def _is_small(self) -> bool:
        count = await self._count(kinds.PODS)
        if count is None:
            return False  # the list of the node's pods meets the same error, and reports it
        return not count.more or (count.remaining_item_count or SMALL_CLUSTER) < SMALL_CLUSTER

    async def _count(self, kind: Kind[Any]) -> _Count | None:
        """None if the whole kind cannot be listed."""
        try:
            body = await self._client.get(kind.resource.collection(), {"limit": "1"})
            return decode(body, _FirstPage).metadata
        except KubeError:
            return None
