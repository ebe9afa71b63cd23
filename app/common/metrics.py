"""Every metric that the service exposes. Their names and labels are a public contract."""

from collections.abc import Callable, Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

Samples = Iterable[tuple[Sequence[str], float]]

_QUICK = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SLOW = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.operations = self._counter("operations", "Operations that ended.", "kind", "state")
        self.operation_seconds = self._histogram("operation", "How long operations ran.", _SLOW, "kind")
        self.evictions = self._counter("evictions", "Requests to evict or delete a pod in a drain.", "result")
        self.actions = self._counter("actions", "Actions on nodes that started or ended.", "action", "result")
        self.trigger_episodes = self._counter(
            "trigger_episodes", "Episodes that a trigger acted on or reported.", "trigger", "result"
        )
        self.deleted = self._counter(
            "objects_deleted", "Objects that rules deleted.", "kind", "rule", "reason"
        )
        self.reaper_pass_seconds = self._histogram("reaper_pass", "How long passes took.", _QUICK, "reaper")
        self.reaper_last_success = Gauge(
            "caretaker_reaper_last_success_timestamp_seconds",
            "When a reaper last completed a pass with full evidence.",
            ["reaper"],
            registry=self.registry,
        )
        self.evaluations = self._counter(
            "expression_evaluations", "Versions of objects that expressions judged.", "result"
        )
        self.history_dropped = self._counter("history_dropped_entries", "Entries that could not be stored.")
        self.notifications = self._counter(
            "notifications", "Tries to deliver a message, and messages given up.", "receiver", "result"
        )
        self.cache_lists = self._counter("cache_lists", "Full lists of a cached kind.", "kind")
        self.kube_request_seconds = self._histogram(
            "kube_request", "Requests to the API server, watches aside.", _QUICK, "method", "code"
        )
        self.http_request_seconds = self._histogram(
            "http_request", "Time until the service's answer began.", _QUICK, "method", "route", "code"
        )

    def computed(self, name: str, help_text: str, labels: Sequence[str], read: Callable[[], Samples]) -> None:
        """Add a gauge that is read at each scrape, so that it cannot drift from what it describes."""
        self.registry.register(_Computed(f"caretaker_{name}", help_text, labels, read))

    def _counter(self, name: str, help_text: str, *labels: str) -> Counter:
        return Counter(f"caretaker_{name}_total", help_text, labels, registry=self.registry)

    def _histogram(self, name: str, help_text: str, buckets: Sequence[float], *labels: str) -> Histogram:
        full_name = f"caretaker_{name}_duration_seconds"
        return Histogram(full_name, help_text, labels, buckets=buckets, registry=self.registry)


class _Computed(Collector):
    def __init__(self, name: str, help_text: str, labels: Sequence[str], read: Callable[[], Samples]) -> None:
        self._name, self._help_text, self._labels, self._read = name, help_text, labels, read

    def collect(self) -> Iterable[GaugeMetricFamily]:
        family = GaugeMetricFamily(self._name, self._help_text, labels=self._labels)
        for labels, value in self._read():
            family.add_metric(labels, value)
        yield family
