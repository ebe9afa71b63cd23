"""The one place where the features are built, and given the parts that they share."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from app.api.capacity import Capacity, FreezeDetector
from app.api.reviewer import Reviewer
from app.api.services import Services
from app.api.streams import Streams
from app.apps.config import AppsConfig
from app.apps.external.prober import Connector, Prober
from app.apps.index import AppIndex
from app.apps.reconciler import ExternalReconciler
from app.apps.recorder import Recorder
from app.apps.registry import Registry
from app.apps.service import AppService
from app.apps.storage import ensure_storage_classes
from app.cache.cache import staleness
from app.cleanup.executor import CleanupExecutor
from app.cleanup.idle.service import IdleLeases
from app.cleanup.models import Cleanup, ReaperConfig
from app.cleanup.policies.crd import POLICY_CRDS
from app.cleanup.policies.service import Policies
from app.cleanup.reapers.halts import HaltedReapers
from app.cleanup.reapers.notices import withdraw_abandoned
from app.cleanup.reapers.reaper import Reaper
from app.cleanup.reapers.records import ReaperRecords
from app.cleanup.service import CLEANUPS, CleanupService
from app.cleanup.targets.base import RuleDependencies
from app.cleanup.unregistering import UnregisterRights
from app.cloud.interface import Cloud
from app.common.clock import Clock
from app.common.problems import StartupError
from app.common.tasks import Tasks
from app.config import Config
from app.drain.blockers.stuck import BlockedDrains
from app.drain.cluster import Cluster
from app.drain.service import DrainService
from app.engine import Engine
from app.events.audit import write_audit_line
from app.events.cluster_events import ClusterEvents
from app.events.counters import count
from app.events.event import Events
from app.events.notify.notifier import Notifier
from app.history.config import HistoryConfig
from app.history.restores.executor import RestoreExecutor
from app.history.restores.service import RestoreService
from app.history.restores.store import RestoreStore
from app.history.restores.volumes import VolumeKeeper
from app.history.service import History, open_store
from app.kube.client import KubeClient
from app.kube.transport import Transport
from app.maintenance.actions.runner import Actions
from app.maintenance.alerts import AlertGate
from app.maintenance.crd import crd
from app.maintenance.intake import Intake
from app.maintenance.misapplied import Misapplied
from app.maintenance.news import ReadyNodes, past_triggers
from app.maintenance.roll.executor import MaintenanceExecutor
from app.maintenance.roll.fleet import Fleet
from app.maintenance.service import MaintenanceService
from app.maintenance.store import MAINTENANCES, MaintenanceStore
from app.maintenance.triggers.trigger import Trigger, add_metrics
from app.operations.endings import past_endings
from app.operations.finalizer import AbandonedFinalizers
from app.records.install import install
from app.settings import Settings


class Assembly(Engine):
    def __init__(
        self, settings: Settings, transport: Transport, lease_transport: Transport, tasks: Tasks, clock: Clock
    ) -> None:
        super().__init__(settings, transport, lease_transport, tasks, clock)
        metrics = self.metrics
        self.finalizers = AbandonedFinalizers(
            self.stores, self.leadership, self.client, clock, settings.namespace
        )
        self.events = Events(
            write_audit_line, functools.partial(count, metrics), ClusterEvents(self.record_client, tasks)
        )
        # A deletion holds a request slot while its copy is stored, so that write needs another.
        self.store_client = self.client if settings.max_in_flight > 1 else KubeClient(transport, metrics, 1)

    def open_history(self, config: HistoryConfig) -> History:
        store = open_store(config, self.store_client.fenced(self.leadership.fence), self.settings.namespace)
        history = History(config, store, self.worker_client, self.discovery, self.metrics, self.clock)
        if config.enabled and not self.settings.read_only:
            self.events.add(history.recorder)
            history.recorder.events = self.events
            self.leadership.add_duty("history", history.recorder.on_duty)
        return history

    def keep_volumes(self, cluster: Cluster) -> VolumeKeeper:
        cached, clients = cluster.volumes.eventual, (self.client, self.worker_client)
        volumes = VolumeKeeper(cached, *clients, self.discovery, self.events, self.clock)
        self.metrics.computed(
            "retained_volumes", "Volumes that are kept for an undo.", [], lambda: [([], volumes.count())]
        )
        if not self.settings.read_only:
            self.leadership.add_duty("retained volumes", volumes.run)
        return volumes

    def restores(self) -> RestoreService:
        settings, history, volumes = self.settings, self.history, self.volumes
        store = RestoreStore(self.client, self.cache, settings, self.clock)
        # A preview's dry runs are allowed in read-only mode, and the executor starts nothing else there.
        self.execute(
            store, RestoreExecutor(store, history, volumes, self.record_client, self.discovery, settings)
        )
        service = RestoreService(store, history, volumes, self.client, settings)
        if history.config.enabled and not settings.read_only:
            self.tasks.supervise("rights for restores", service.watch_rights)
        return service

    def maintenances(self, config: Config, cluster: Cluster, drains: DrainService) -> MaintenanceService:
        settings = self.settings
        store = MaintenanceStore(self.client, self.cache, settings, self.clock)
        fleet = Fleet(store, drains, cluster, AlertGate(config.prometheus), self.worker_client, self.clock)
        actions = Actions(config.actions, self.cache, self.worker_client, settings.namespace, self.clock)
        for name, result in itertools.product(config.actions, ("started", "succeeded", "failed")):
            self.metrics.actions.labels(name, result)
        executor = MaintenanceExecutor(fleet, actions, self.metrics)
        drains.holds.add_maintenances(fleet.held, store)
        service = MaintenanceService(
            store, fleet, self.metrics, config.actions, has_prometheus=config.prometheus is not None
        )
        if not settings.read_only:  # they are cluster-wide, where a read-only service has no right to write
            self.execute(store, executor)
            intake = Intake(service, self.record_client, self.events, settings.max_unfinished_operations)
            self.leadership.add_duty("applied maintenances", intake.run)
        return service

    def triggers(self, config: Config, cluster: Cluster, maintenances: MaintenanceService) -> list[Trigger]:
        triggers = [
            Trigger(
                entry, cluster.nodes, maintenances, self.worker_client, self.events, self.settings.read_only
            )
            for entry in config.triggers
        ]
        for trigger in triggers:
            self.leadership.add_duty(f"trigger {trigger.config.name}", trigger.on_duty)
        add_metrics(triggers, self.metrics)
        return triggers

    def cleanups(self, config: Config, cloud: Cloud | None, records: ReaperRecords) -> CleanupService:
        settings = self.settings
        store = self.store(Cleanup, CLEANUPS)
        dependencies = RuleDependencies(
            self.cache,
            self.worker_client,
            self.discovery,
            self.events,
            self.metrics,
            self.clock,
            settings.namespace,
            settings.read_only,
            cloud,
            config.apps.app_id,
            self.history.recorder if config.history.enabled else None,
            self.volumes,
        )
        reapers = {
            entry.name: Reaper(entry, dependencies, records, self.leadership) for entry in config.reapers
        }
        self.reapers = reapers  # policies add theirs
        for name, reaper in reapers.items():
            self.tasks.supervise(f"reaper {name}", reaper.run)
            self.leadership.add_duty(f"reaper {name} totals", reaper.on_duty)
        self.policies = Policies(reapers, dependencies, records, self.leadership, self.client, settings)
        self.tasks.supervise("policies", self.policies.run)
        if not settings.read_only:
            self.leadership.add_duty("policies", self.policies.on_duty)
            self.leadership.add_duty("old notices", lambda: withdraw_abandoned(dependencies, records))
        self.execute(store, CleanupExecutor(store, dependencies, reapers, settings.max_cleanup_items))
        return CleanupService(store, dependencies, reapers, records, self.metrics)

    def apps(
        self, config: AppsConfig, reapers: Callable[[], Iterable[ReaperConfig]], connector: Connector
    ) -> AppService:
        index = AppIndex(self.cache, config, self.settings.namespace)
        recorder = Recorder(index, self.cache, self.record_client, self.settings.retention)
        rights = UnregisterRights(reapers, config.id_label, self.client, self.settings.namespace)
        service = AppService(index, Registry(index, self.client, rights), recorder, self.cache, self.metrics)
        self.leadership.add_duty("app history", recorder.record)
        self.leadership.add_duty("app history expiry", recorder.expire)
        self.leadership.add_duty("deployed apps", recorder.remember_deployments)
        if not self.settings.read_only:
            reconciler = ExternalReconciler(
                index, self.worker_client, Prober(config.probe_networks, connector), self.events
            )
            self.leadership.add_duty("external apps", reconciler.run)
            classes = config.ensure_storage_classes, service.storage_classes, self.worker_client
            self.leadership.add_duty("storage classes", functools.partial(ensure_storage_classes, *classes))
        return service

    def notifier(self, config: Config, blocked: BlockedDrains, maintenances: MaintenanceStore) -> Notifier:
        clients = self.record_client, self.client
        notifier = Notifier(config.notify, self.settings, self.cache, clients, self.metrics, self.clock)
        notifier.conditions += [blocked, ReadyNodes(maintenances), HaltedReapers(self.reapers)]
        notifier.pasts += [functools.partial(past_endings, store) for store in self.stores]
        notifier.pasts.append(functools.partial(past_triggers, maintenances))
        self.events.add_storing(notifier, notifier.stored)
        self.leadership.add_duty("notifications", notifier.on_duty)
        return notifier

    def services(
        self, config: Config, cluster_url: str, cloud: Cloud | None, connector: Connector
    ) -> Services:
        settings, cluster = self.settings, Cluster(self.cache)
        self.history = self.open_history(config.history)
        self.volumes = self.keep_volumes(cluster)
        restores = self.restores()
        reapers = ReaperRecords(self.cache, self.client, settings.namespace)
        drains, cleanups = self.drains(cluster), self.cleanups(config, cloud, reapers)
        maintenances = self.maintenances(config, cluster, drains)
        misapplied = Misapplied(
            drains.store.documents, reapers.store, self.cache, self.worker_client, self.clock
        )
        if not settings.read_only:
            self.leadership.add_duty("misapplied records", misapplied.run)
        blocked = BlockedDrains(drains.store, cluster, self.events, self.clock)
        if not settings.read_only:
            self.leadership.add_duty("blocked drains", blocked.report)
        notifier = self.notifier(config, blocked, maintenances.store) if config.notify else None
        self.metrics.computed(
            "notifications_waiting",
            "Messages that the leader has yet to deliver.",
            ["receiver"],
            lambda: [([name], count) for name, count in notifier.waiting().items()] if notifier else [],
        )
        core: list[Any] = [cluster.pods, cluster.nodes, drains.store.documents, cleanups.store.documents]
        capacity = Capacity(settings.max_connections, settings.caller_timeout)
        return Services(
            settings=settings,
            cluster=cluster_url,
            metrics=self.metrics,
            cache=self.cache,
            leadership=self.leadership,
            reviewer=Reviewer(
                self.client, settings.auth_cache_ttl, self.clock, enabled=settings.auth != "none"
            ),
            capacity=capacity,
            freezes=FreezeDetector(self.client),
            streams=Streams(capacity),
            drains=drains,
            maintenances=maintenances,
            triggers=self.triggers(config, cluster, maintenances),
            cleanups=cleanups,
            history=self.history,
            restores=restores,
            apps=self.apps(config.apps, cleanups.reaper_configs, connector) if config.apps.enabled else None,
            senders=notifier.senders if notifier else {},
            idle_leases=IdleLeases(self.cache, self.client, self.discovery, settings.namespace, self.clock),
            disabled_features=lambda: (
                drains.disabled_features()
                | self.policies.disabled_features()
                | self.history.disabled_features()
                | restores.disabled_features()
                | maintenances.disabled_features()
                | misapplied.disabled_features()
                | (notifier.disabled_features() if notifier else {})
            ),
            # It stays ready through an outage, so that callers get an explanation instead of no connection.
            why_not_ready=lambda: staleness(*(store for store in core if not store.lists)),
        )

    async def start(self, workers: Tasks) -> StartupError | None:
        try:
            await install(self.client, self.settings.namespace, {MAINTENANCES.plural: crd} | POLICY_CRDS)
        except StartupError as error:
            return error
        await self.policies.install()
        self.cache.start()
        workers.supervise("leadership", self.leadership.run)
        workers.supervise("abandoned finalizers", self.finalizers.run)
        workers.spawn("history's rights", self.history.check_rights())
        return None
