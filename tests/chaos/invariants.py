"""Replays the observer's history in etcd's order, and says which promise was broken at which revision."""

from collections import defaultdict

from tests.chaos.scene import FATE, FLOOR, FOREIGN_TAINT, POOL, SIZE
from tests.support.cluster import is_ready
from tests.support.drains import name_of

ENDINGS = ("succeeded", "failed", "cancelled")
CORDON_DRAIN = "caretaker.internal/cordon-drain"


def violations(history, orders):
    replay = Replay(orders)
    found = [
        f"revision {change.revision}: {problem}"
        for change in sorted(history, key=lambda change: change.revision)
        for problem in replay.apply(change)
    ]
    return found + [f"at the end: {problem}" for problem in replay.final_problems()]


def label(obj, key):
    return obj["metadata"].get("labels", {}).get(key)


class Replay:
    def __init__(self, orders):
        self._orders = orders
        self._objects = defaultdict(dict)  # by kind, then by namespace and name
        self._ended = {}  # states, by operation id

    def apply(self, change):
        obj, objects = change.obj, self._objects[change.kind]
        key = (obj["metadata"].get("namespace"), name_of(obj))
        before = objects.pop(key, None)
        if not change.gone:
            objects[key] = obj
        if label(obj, FATE) == "protected" and (change.gone or "deletionTimestamp" in obj["metadata"]):
            yield f"the protected {change.kind} {name_of(obj)} was deleted"
        if change.kind == "Pod" and before and label(obj, FLOOR) and is_ready(before):
            if change.gone or not is_ready(obj):
                yield from self._budget(obj)
        elif change.kind == "Node":
            yield from self._late_marks(before, obj)
        elif change.kind in ("Drain", "Cleanup"):
            yield from self._operation(change)

    def final_problems(self):
        for operation, order in self._orders.items():
            if operation not in self._ended:
                yield f"{operation} was accepted and never ended"
            elif order.reported not in (None, self._ended[operation]):
                yield f"{operation} was reported as {order.reported}, and stored as {self._ended[operation]}"
        for obj in self._all("Drain", "Cleanup"):
            if name_of(obj) not in self._orders:
                yield f"{name_of(obj)} is stored, and no caller was given it"
        for node in self._all("Node"):
            if _is_cordoned(node) or node["spec"].get("taints") != [FOREIGN_TAINT]:
                yield f"{name_of(node)} is left with {node['spec']}"
        for obj in self._all("Pod", "ConfigMap"):
            if label(obj, FATE) == "garbage":
                yield f"the garbage {name_of(obj)} is still there"
        yield from self._surges()

    def _all(self, *kinds):
        return [obj for kind in kinds for obj in self._objects[kind].values()]

    def _budget(self, pod):
        app, floor = label(pod, "app"), int(label(pod, FLOOR))
        ready = sum(is_ready(each) for each in self._all("Pod") if label(each, "app") == app)
        if ready < floor:
            yield f"{app} has {ready} Ready pods without {name_of(pod)}, and its budget asks for {floor}"

    def _late_marks(self, before, node):
        for drain in _marked_by(node) - (_marked_by(before) if before else set()):
            if drain in self._ended:
                yield f"{drain} marked {name_of(node)} after it had ended"

    def _operation(self, change):
        operation, status = name_of(change.obj), change.obj["status"]
        state, order = status["state"], self._orders.get(operation)
        if change.gone and order:
            yield f"the record of {operation} was deleted"
        elif self._ended.get(operation, state) != state:
            yield f"{operation} went from {self._ended[operation]} to {state}"
        elif order and state in ENDINGS and operation not in self._ended:
            self._ended[operation] = state
            if state not in order.endings:
                yield f"{operation} ended as {state}: {status.get('error')}"
            check = self._drain_ending if change.kind == "Drain" else self._cleanup_ending
            yield from (f"{operation} ended as {state}, but {why}" for why in check(change.obj, order))

    def _cleanup_ending(self, cleanup, order):
        left = order.garbage & {name_of(obj) for obj in self._all("ConfigMap")}
        if left and cleanup["status"]["state"] == "succeeded":
            yield f"{sorted(left)} are still there"

    def _drain_ending(self, drain, order):
        state = drain["status"]["state"]
        puts_back = state == "cancelled" or drain["spec"]["request"].get("uncordonOnFailure")
        for progress in drain["status"]["nodes"]:
            name = progress["name"]
            node = self._objects["Node"][None, name]
            if "succeeded" in (state, progress["state"]) or name in order.cordoned_before:
                if not _is_cordoned(node):
                    yield f"{name} is not cordoned"
            elif puts_back and _is_cordoned(node):
                yield f"{name} is still cordoned"
            if node["spec"].get("taints") != [FOREIGN_TAINT]:
                yield f"{name} has the taints {node['spec'].get('taints')}"
            if state == "succeeded":
                yield from (
                    f"{name_of(pod)} is on {name}" for pod in self._all("Pod") if must_leave(pod, name)
                )
        yield from self._surges(order.pool)

    def _surges(self, pool=None):
        for obj in self._all("Deployment", "HorizontalPodAutoscaler"):
            for field in ("replicas", "minReplicas", "maxReplicas"):
                count = obj["spec"].get(field)
                if pool in (None, label(obj, POOL)) and count not in (None, int(label(obj, SIZE))):
                    yield f"{name_of(obj)} has {field} {count}, not {label(obj, SIZE)}"


def must_leave(pod, node):
    owners = [owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])]
    return pod["spec"].get("nodeName") == node and "DaemonSet" not in owners


def _is_cordoned(node):
    return node["spec"].get("unschedulable", False)


def _marked_by(node):
    drains = {taint.get("value") for taint in node["spec"].get("taints", [])}
    if _is_cordoned(node):
        drains.add(node["metadata"].get("annotations", {}).get(CORDON_DRAIN))
    return drains - {None}
