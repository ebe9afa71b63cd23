"""The parts that every feature shares, and drains. A drain in local mode imports no other feature."""

import functools
from typing import Any

from app.cache.cache import Cache
from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.tasks import Tasks
from app.drain.cluster import Cluster
from app.drain.executor import DrainExecutor
from app.drain.models import Drain
from app.drain.service import DRAINS, DrainService
from app.events.event import Events
from app.kube.client import KubeClient
from app.kube.discovery import Discovery
from app.kube.errors import WriteRefused
from app.kube.resources import Resource
from app.kube.transport import Transport
from app.operations.expiry import Retention, expire
from app.operations.installation import Installation
from app.operations.leadership import Leadership
from app.operations.models import Op
from app.operations.runner import Executor, Runner
from app.operations.store import OperationStore
from app.records.documents import documents
from app.settings import Settings


class Engine:
    # Local mode has its own of these three, and everything else is the same.
    client_type: type[KubeClient] = KubeClient
    cache_type: type[Cache] = Cache
    leadership_type: type[Leadership] = Leadership

    def __init__(
        self, settings: Settings, transport: Transport, lease_transport: Transport, tasks: Tasks, clock: Clock
    ) -> None:
        self.settings = settings
        self.tasks = tasks
        self.clock = clock
        self.metrics = metrics = Metrics()
        self.client = self.client_type(transport, metrics, settings.max_in_flight, settings.rate_limit)
        self.discovery = Discovery(self.client)
        self.cache = self.cache_type(
            self.client, tasks, settings.watch_silence, metrics, settings.cache_verify_every, clock
        )
        installation = Installation(self.cache, settings, clock)
        self.leadership = self.leadership_type(
            KubeClient(lease_transport, metrics), self.cache, settings, installation
        )
        self.stores: list[OperationStore[Any]] = []
        metrics.computed(
            "leader", "Whether this replica executes.", [], lambda: [([], self.leadership.leading)]
        )
        # For the service's own records, which read-only mode still writes.
        self.record_client = self.client.fenced(self.leadership.fence)
        self.worker_client = self.record_client.fenced(self._refuse_if_read_only)
        self.events = Events()

    def _refuse_if_read_only(self) -> None:
        if self.settings.read_only:
            raise WriteRefused("the service is read-only")

    def store(self, model: type[Op], resource: Resource) -> OperationStore[Op]:
        cached = self.cache.watch(documents(resource, self.settings.namespace))
        return OperationStore(model, cached, self.client, self.settings.max_unfinished_operations, self.clock)

    def execute(self, store: OperationStore[Op], executor: Executor[Op]) -> None:
        settings = self.settings
        retention = Retention(settings.retention, settings.retention_count, settings.retention_bytes)
        self.stores.append(store)
        self.leadership.add_duty(
            f"{store.noun}s", Runner(store, executor, self.record_client, self.metrics, self.events).run
        )
        self.leadership.add_duty(
            f"{store.noun} expiry", functools.partial(expire, store, self.record_client, retention)
        )

    def drains(self, cluster: Cluster) -> DrainService:
        store = self.store(Drain, DRAINS)
        self.execute(
            store,
            DrainExecutor(
                store, cluster, self.worker_client, self.discovery, self.metrics, self.settings, self.clock
            ),
        )
        service = DrainService(
            store, cluster, self.client.fenced(self._refuse_if_read_only), self.events, self.clock
        )
        service.blockers.expose(self.metrics)
        self.leadership.add_duty("undrainable workloads", service.blockers.keep_watch)
        return service
