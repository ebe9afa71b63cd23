"""One store and one reflector for each kind, or slice of a kind, that something uses."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator, Set
from dataclasses import dataclass, replace
from typing import Any, Generic

from app.cache.kinds import Kind
from app.cache.records.base import R
from app.cache.reflector import Reflector
from app.cache.store import WHOLE_KIND, Store
from app.cache.verifier import Verifier
from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.problems import Unavailable
from app.common.tasks import Tasks
from app.kube.client import KubeClient
from app.kube.errors import KubeError, Rejected

_PATIENCE = 3.0  # how long a caller waits for a list that is under way
_ASK_AGAIN_AFTER = 60.0  # for a right that was refused
_MOST_NARROW_WATCHES = 4  # of one kind; each takes a connection


@dataclass
class OptionalWatch(Generic[R]):
    """A kind that the service can do without."""

    eventual: Store[R]  # empty and stale until the watch begins
    store: Store[R] | None = None  # the same store, from then on
    refusal: str | None = None  # what the API server said, while it forbids the list or lacks the kind


class Cache:
    # Set while it shows too little of the cluster for a forecast, as it may in local mode. It says what and why.
    blind_spot: str | None = None
    # For a live list of one node's pods, the API server may have to read every pod. A person would wait for that.
    spares_first_list = False
    # Namespaces whose workloads local mode has yet to read. Their pods wait, while the others' may go.
    unread: Set[str] = frozenset()

    def __init__(
        self,
        client: KubeClient,
        tasks: Tasks,
        silence: float,
        metrics: Metrics,
        verify_every: float,
        clock: Clock,
    ) -> None:
        self._verify_every = verify_every
        self._clock = clock
        self._verifying = asyncio.Lock()
        self._client = client
        self._tasks = tasks
        self._silence = silence
        self._metrics = metrics
        self._running: dict[Hashable, tuple[Store[Any], asyncio.Task[None]]] = {}
        self._started = asyncio.Event()
        self._users: Counter[Hashable] = Counter()
        metrics.computed(
            "cache_objects",
            "Objects in the cache.",
            ["kind"],
            lambda: [([name], sum(map(len, stores))) for name, stores in self.by_name().items()],
        )
        metrics.computed(
            "cache_fresh",
            "Whether a cached kind can be trusted.",
            ["kind"],
            lambda: [([name], all(s.fresh for s in stores)) for name, stores in self.by_name().items()],
        )
        metrics.computed(
            "cache_unreadable_objects",
            "Cached objects that could be read only in part.",
            ["kind"],
            lambda: [
                ([name], sum(len(s.unreadable) for s in stores)) for name, stores in self.by_name().items()
            ],
        )

    def start(self) -> None:
        """Let the watches begin, once the service's own kinds exist."""
        self._started.set()

    async def _reflect(self, reflector: Reflector[Any]) -> None:
        await self._started.wait()
        await reflector.run()

    def _verify_all(self) -> None:
        """What made one kind wrong has most likely done the same to the others."""
        for store, _ in self._running.values():
            store.suspect(WHOLE_KIND)

    def by_name(self) -> dict[str, list[Store[Any]]]:
        """A kind has several stores when features watch different slices of it."""
        grouped: dict[str, list[Store[Any]]] = {}
        for store, _ in self._running.values():
            grouped.setdefault(store.kind.resource.name, []).append(store)
        return dict(sorted(grouped.items()))

    def unreadable(self) -> Iterator[str]:
        """A sentence for each object that cannot be read."""
        return (
            store.why_unreadable(each) for store, _ in self._running.values() for each in store.unreadable
        )

    def is_watching(self, kind: Kind[Any]) -> bool:
        return kind.key in self._running

    def narrowed(self, kind: Kind[R], namespace: str) -> Kind[R]:
        """What to watch for work in one namespace. That is the whole kind if others need it too."""
        narrow = kind if kind.namespace else replace(kind, namespace=namespace)
        others = [store for store in self._client.stores.get(kind.resource, ()) if store.kind.namespace]
        is_in_demand = len(others) >= _MOST_NARROW_WATCHES
        if self.is_watching(kind) or (is_in_demand and not self.is_watching(narrow)):
            return kind
        return narrow

    def watch(self, kind: Kind[R], into: Store[R] | None = None) -> Store[R]:
        """Watch a kind for as long as the service runs."""
        if kind.key not in self._running:
            store = Store(kind, self._silence) if into is None else into
            verifier = Verifier(self._client, store, self._verify_every, self._clock, self._verifying)
            reflector = Reflector(
                self._client, store, self._silence, self._metrics, verifier, self._verify_all
            )
            self._client.stores.setdefault(kind.resource, []).append(store)
            self._running[kind.key] = (
                store,
                self._tasks.supervise(f"watch {kind.resource.name}", lambda: self._reflect(reflector)),
            )
        self._users[kind.key] += 1
        return self._running[kind.key][0]

    def watch_if_allowed(self, kind: Kind[R]) -> OptionalWatch[R]:
        """Begin once the service may list the kind, so that a missing right does not look like a stale cache."""
        optional = OptionalWatch(Store(kind, self._silence))

        async def begin() -> None:
            await self._started.wait()
            while optional.store is None:
                try:
                    await self._client.get(kind.resource.collection(kind.namespace), {"limit": "1"})
                except KubeError as error:
                    refused = isinstance(error, Rejected) and error.status in (403, 404)
                    if refused:
                        optional.refusal = str(error)
                        optional.eventual.distrust(optional.refusal)
                    await self._clock.sleep(_ASK_AGAIN_AFTER if refused else _PATIENCE)
                else:
                    optional.eventual.failure = optional.refusal = None
                    optional.store = self.watch(kind, optional.eventual)

        self._tasks.spawn(f"ask for {kind.resource.name}", begin())
        return optional

    @contextlib.contextmanager
    def watching(self, kind: Kind[R]) -> Iterator[Store[R]]:
        """Watch a kind for a while. Its memory is freed when the last user leaves."""
        try:
            yield self.watch(kind)
        finally:
            self._users[kind.key] -= 1
            if not self._users[kind.key]:
                del self._users[kind.key]
                store, task = self._running.pop(kind.key)
                self._client.stores[kind.resource].remove(store)
                task.cancel()


def staleness(*stores: Store[Any]) -> str | None:
    return next((why for store in stores if (why := store.staleness)), None)


async def require_fresh(*stores: Store[Any]) -> None:
    """Answer 503 rather than from a view that cannot be trusted."""
    for store in stores:
        if not store.fresh:
            await store.until(lambda: store.fresh, _PATIENCE)  # noqa: B023
            if why := store.staleness:
                raise Unavailable(f"Cannot answer now, because {why}.")
