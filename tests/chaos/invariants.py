"""Replays the observer's history in etcd's order, and says which promise was broken at which revision."""

import math
from collections import defaultdict

from tests.chaos.features.invariants import CHECKS
from tests.chaos.ledger import Order
from tests.chaos.scene import (
    CORDON_DRAIN,
    COUNT_SET_BY,
    ENDINGS,
    FATE,
    FLOOR,
    FOREIGN_TAINT,
    POOL,
    SIZE,
    is_cordoned,
    label,
    must_leave,
    status_of,
)
from tests.support.cluster import is_ready
from tests.support.drains import name_of

OPERATIONS = ("Drain", "Cleanup", "Maintenance", "Restore")
TOO_LATE_TO_NOTICE = 2  # seconds
EXCUSED = "pods excused, because they were bound to a cordoned node at the last moment"


def violations(history, orders, counts=None):
    """`counts` is told how many pods were excused."""
    replay = Replay(orders)
    found = [
        f"revision {change.revision}: {problem}"
        for change in sorted(history, key=lambda change: change.revision)
        for problem in replay.apply(change)
    ]
    if counts is not None:
        counts[EXCUSED] = len(replay.excused)
    return found + [f"at the end: {problem}" for problem in replay.final_problems()]


class Replay:
    def __init__(self, orders):
        self._orders = orders
        self._objects = defaultdict(dict)  # by kind, then by namespace and name
        self.ended = {}  # states, by operation id
        self._autoscaled = {}  # counts that an autoscaler raised outside a surge, by Deployment
        self._misplaced_at = {}  # when a scheduler put each of these pods on a cordoned node
        self._now = 0  # when the change in hand was seen
        self.excused = set()  # those of them that came too late to be noticed
        self._checks = [check(self) for check in CHECKS]

    def apply(self, change):
        obj, objects = change.obj, self._objects[change.kind]
        key = (obj["metadata"].get("namespace"), name_of(obj))
        before = objects.get(key)
        if not change.gone:
            objects[key] = obj
        elif before and before["metadata"].get("uid") == obj["metadata"].get("uid"):
            del objects[key]
        else:  # across a restart of the API server, its namesake can show up before its own end does
            before = None
        if label(obj, FATE) == "protected" and (change.gone or "deletionTimestamp" in obj["metadata"]):
            yield f"the protected {change.kind} {name_of(obj)} was deleted"
        elif before and label(before, FATE) == "protected" and before.get("data") != obj.get("data"):
            yield f"the protected {change.kind} {name_of(obj)} was overwritten"
        self._now = change.seen_at
        if change.kind == "Pod" and before:
            self._note_binding(before, obj)
        for check in self._checks:
            yield from check.apply(change, before)
        if change.kind == "Pod" and before and label(obj, FLOOR) and is_ready(before):
            if change.gone or not is_ready(obj):
                yield from self._budget(obj)
        elif change.kind == "Deployment" and before:
            self._note_autoscaling(before, obj)
        elif change.kind == "Node":
            yield from self._late_marks(before, obj)
        elif change.kind in OPERATIONS:
            yield from self._operation(change)

    def final_problems(self):
        for operation, order in self._orders.items():
            if operation not in self.ended:
                yield f"{operation} was accepted and never ended"
            elif order.reported not in (None, self.ended[operation]):
                yield f"{operation} was reported as {order.reported}, and stored as {self.ended[operation]}"
        for obj in self.all(*OPERATIONS):
            if name_of(obj) in self._orders or _is_half_stored(obj):
                continue
            if self._order_of(obj) is None:
                yield f"{name_of(obj)} is stored, and no caller was given it"
            elif name_of(obj) not in self.ended:
                yield f"{name_of(obj)} was started by the service and never ended"
        for node in self.all("Node"):
            if is_cordoned(node) or node["spec"].get("taints") != [FOREIGN_TAINT]:
                yield f"{name_of(node)} is left with {node['spec']}"
        for obj in self.all("Pod", "ConfigMap"):
            if label(obj, FATE) == "garbage":
                yield f"the garbage {name_of(obj)} is still there"
        self._autoscaled.clear()  # the autoscaler has had time to correct itself
        yield from self._surges()
        for check in self._checks:
            yield from check.final_problems()

    def node(self, name):
        return self._objects["Node"][None, name]

    def why_not_drained(self, node):
        if not is_cordoned(self.node(node)):
            yield f"{node} is not cordoned"
        for pod in self.all("Pod"):
            if not must_leave(pod, node):
                continue
            if self._now - self._misplaced_at.get(_identity(pod), -math.inf) < TOO_LATE_TO_NOTICE:
                self.excused.add(_identity(pod))
            else:
                yield f"{name_of(pod)} is on {node}"

    def _note_binding(self, before, pod):
        """A scheduler that has missed the cordon can bind a pod between the last live list and the ending."""
        node = self._objects["Node"].get((None, pod["spec"].get("nodeName")))
        if node and is_cordoned(node) and not before["spec"].get("nodeName"):
            self._misplaced_at[_identity(pod)] = self._now

    def _order_of(self, obj):
        """What the service starts by itself has no caller."""
        if name_of(obj) in self._orders:
            return self._orders[name_of(obj)]
        if obj.get("spec", {}).get("maintenance"):
            return Order({"succeeded", "cancelled"})
        return Order({"succeeded"}) if status_of(obj).get("trigger") else None

    def all(self, *kinds):
        return [obj for kind in kinds for obj in self._objects[kind].values()]

    def _budget(self, pod):
        app, floor = label(pod, "app"), int(label(pod, FLOOR))
        ready = sum(is_ready(each) for each in self.all("Pod") if label(each, "app") == app)
        if ready < floor:
            yield f"{app} has {ready} Ready pods without {name_of(pod)}, and its budget asks for {floor}"

    def _note_autoscaling(self, before, deployment):
        """An autoscaler with an old cache may enforce a surge's bounds after they have been put back."""
        name, count, size = name_of(deployment), deployment["spec"]["replicas"], int(label(deployment, SIZE))
        autoscaler = self._objects["HorizontalPodAutoscaler"].get(
            (deployment["metadata"].get("namespace"), name)
        )
        is_put_back = autoscaler and autoscaler["spec"]["minReplicas"] == size == before["spec"]["replicas"]
        if count == size:
            self._autoscaled.pop(name, None)
        elif is_put_back and deployment["metadata"].get(COUNT_SET_BY) == ["kube-controller-manager"]:
            self._autoscaled[name] = count

    def _late_marks(self, before, node):
        for drain in _marked_by(node) - (_marked_by(before) if before else set()):
            if drain in self.ended:
                yield f"{drain} marked {name_of(node)} after it had ended"

    def _operation(self, change):
        operation, status = name_of(change.obj), status_of(change.obj)
        state, order = status.get("state"), self._order_of(change.obj)
        if change.gone and order and not order.deletes_record:
            yield f"the record of {operation} was deleted"
        elif self.ended.get(operation, state) != state:
            yield f"{operation} went from {self.ended[operation]} to {state}"
        elif order and state in ENDINGS and operation not in self.ended:
            self.ended[operation] = state
            if state not in order.endings:
                yield f"{operation} ended as {state}: {status.get('error')}"
            check = getattr(self, f"_{change.kind.lower()}_ending")
            yield from (f"{operation} ended as {state}, but {why}" for why in check(change.obj, order))

    def _restore_ending(self, restore, order):
        missing = order.brings_back - {name_of(obj) for obj in self.all("ConfigMap")}
        if missing and restore["status"]["state"] == "succeeded":
            yield f"{sorted(missing)} are not back"

    def _maintenance_ending(self, maintenance, _):
        status = maintenance["status"]
        for entry in status.get("nodes", []):
            name, node = entry["name"], self.node(entry["name"])
            if status["state"] == "succeeded" and entry["state"] != "succeeded":
                yield f"{name} is {entry['state']}: {entry.get('message')}"
            warned = any(f"{name} stays cordoned" in each for each in status.get("warnings", []))
            stays = warned or maintenance["spec"].get("action") == "none"
            if is_cordoned(node) != stays:
                yield f"{name} is {'not' if stays else 'still'} cordoned"
            if node["spec"].get("taints") != [FOREIGN_TAINT]:
                yield f"{name} has the taints {node['spec'].get('taints')}"
        for drain in self._running_drains():
            if drain["spec"].get("maintenance") == name_of(maintenance):
                yield f"its drain {name_of(drain)} goes on"

    def _running_drains(self):
        return [drain for drain in self.all("Drain") if drain["status"]["state"] not in ENDINGS]

    def _cleanup_ending(self, cleanup, order):
        left = order.garbage & {name_of(obj) for obj in self.all("ConfigMap")}
        if left and cleanup["status"]["state"] == "succeeded":
            yield f"{sorted(left)} are still there"

    def _drain_ending(self, drain, order):
        state, nodes = drain["status"]["state"], [each["name"] for each in drain["status"]["nodes"]]
        for name in nodes if state == "succeeded" else ():
            yield from self.why_not_drained(name)
        if not drain["spec"].get("maintenance"):  # which answers for the cordon and the taints itself
            yield from self._marks_left(drain, order)
        pool = order.pool or label(self.node(nodes[0]), POOL)
        busy = (node["name"] for each in self._running_drains() for node in each["status"]["nodes"])
        if not any(label(self.node(name), POOL) == pool for name in busy):  # or the surge may be another's
            yield from self._surges(pool)

    def _marks_left(self, drain, order):
        state = drain["status"]["state"]
        puts_back = state == "cancelled" or drain["spec"]["request"].get("uncordonOnFailure")
        for progress in drain["status"]["nodes"]:
            name = progress["name"]
            node = self._objects["Node"][None, name]
            if "succeeded" in (state, progress.get("state")) or name in order.cordoned_before:
                if state != "succeeded" and not is_cordoned(node):
                    yield f"{name} is not cordoned"
            elif puts_back and is_cordoned(node):
                yield f"{name} is still cordoned"
            if node["spec"].get("taints") != [FOREIGN_TAINT]:
                yield f"{name} has the taints {node['spec'].get('taints')}"

    def _surges(self, pool=None):
        for obj in self.all("Deployment", "HorizontalPodAutoscaler"):
            for field in ("replicas", "minReplicas", "maxReplicas"):
                count = obj["spec"].get(field)
                autoscaled = self._autoscaled.get(name_of(obj)) if field == "replicas" else None
                if pool in (None, label(obj, POOL)) and count not in (
                    None,
                    int(label(obj, SIZE)),
                    autoscaled,
                ):
                    yield f"{name_of(obj)} has {field} {count}, not {label(obj, SIZE)}"


def _identity(pod):
    return name_of(pod), pod["metadata"].get("uid")


def _is_half_stored(record):
    """A maintenance takes two writes. One that lacks the second was accepted by nobody, and has no nodes."""
    return "nodes" in record.get("spec", {}) and "nodes" not in status_of(record)


def _marked_by(node):
    drains = {taint.get("value") for taint in node["spec"].get("taints", [])}
    if is_cordoned(node):
        drains.add(node["metadata"].get("annotations", {}).get(CORDON_DRAIN))
    return drains - {None}
