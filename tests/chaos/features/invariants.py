"""The features' promises. Each check is shown every change, and may look at the replay's present state."""

from collections import Counter, defaultdict
from datetime import datetime

from tests.chaos.scene import (
    DUE,
    ENDINGS,
    EPISODE,
    EXPECTS,
    FATE,
    MOST_OUT,
    NOT_BEFORE,
    POOL,
    QUOTA,
    annotation,
    is_cordoned,
    label,
    status_of,
)
from tests.support.drains import name_of

TOLD = (
    *(
        f"{noun}{state}"
        for noun in ("drain", "cleanup", "maintenance", "restore")
        for state in ("Succeeded", "Failed")
    ),
    "triggerFired",
)


class Check:
    def __init__(self, replay):
        self.replay = replay

    def final_problems(self):
        return ()


class NodesOut(Check):
    """No more nodes are out than `maxUnavailable` or `maxNodes` allows, and none is back during its action."""

    def apply(self, change, before):
        if change.kind != "Node" or not before or is_cordoned(before) == is_cordoned(change.obj):
            return
        node, name = change.obj, name_of(change.obj)
        if is_cordoned(node) and (most := label(node, MOST_OUT)):
            pool = [
                name_of(each) for each in self.replay.all("Node") if label(each, POOL) == label(node, POOL)
            ]
            yield from self._limit(pool, int(most), "maxNodes")
        for maintenance in self.replay.all("Maintenance"):
            status = status_of(maintenance)
            states = {entry["name"]: entry["state"] for entry in status.get("nodes", [])}
            if name not in states or status["state"] in ENDINGS:
                continue
            is_cancelled = "cancelledBy" in status or "deletionTimestamp" in maintenance["metadata"]
            if is_cordoned(node):
                yield from self._limit(states, maintenance["spec"].get("maxUnavailable", 1), "maxUnavailable")
            elif states[name] == "acting" and not is_cancelled:
                yield f"{name} was uncordoned during its action"

    def _limit(self, names, most, field):
        if len(out := [name for name in names if is_cordoned(self.replay.node(name))]) > most:
            yield f"{out} are cordoned, and {field} is {most}"


class Actions(Check):
    """An action begins on a drained node, and once. A node that succeeds has had it."""

    def __init__(self, replay):
        super().__init__(replay)
        self._begun = defaultdict(set)  # Jobs' UIDs or webhook ids, by maintenance and node
        self._succeeded = set()

    def apply(self, change, before):
        obj = change.obj
        if change.kind == "Action":
            yield from self._begin(obj["data"]["maintenance"], obj["data"]["node"]["name"], name_of(obj))
        elif change.kind == "Job" and not obj["spec"]["suspend"]:
            place = (annotation(obj, f"caretaker.internal/{key}") for key in ("maintenance", "node"))
            yield from self._begin(*place, obj["metadata"]["uid"])
        elif change.kind == "Maintenance" and (action := obj["spec"].get("action", "manual")) != "none":
            for entry in status_of(obj).get("nodes", []):
                if entry["state"] == "acting" and action == "manual":
                    yield from self._begin(name_of(obj), entry["name"], action)
                elif entry["state"] == "succeeded":
                    self._succeeded.add((name_of(obj), entry["name"]))

    def _begin(self, maintenance, node, identity):
        if identity in (begun := self._begun[maintenance, node]):
            return
        if begun:
            yield f"{maintenance} began a second action on {node}"
        begun.add(identity)
        yield from (f"{maintenance} began its action, but {why}" for why in self.replay.why_not_drained(node))

    def final_problems(self):
        for maintenance, node in self._succeeded - self._begun.keys():
            yield f"{node} succeeded in {maintenance} without its action"


class Triggers(Check):
    """An armed trigger starts one maintenance for each trouble of a node."""

    def __init__(self, replay):
        super().__init__(replay)
        self._started = {}  # by node and episode

    def apply(self, change, before):
        status = status_of(change.obj)
        if change.kind != "Maintenance" or "trigger" not in status or "trigger" in status_of(before or {}):
            return
        name, node = name_of(change.obj), self.replay.node(status["nodes"][0]["name"])
        if label(node, "trouble") != status["trigger"]:
            yield f"the trigger {status['trigger']} had no cause to start {name} for {name_of(node)}"
        elif (first := self._started.setdefault((name_of(node), label(node, EPISODE)), name)) != name:
            yield f"one episode of {name_of(node)} started both {first} and {name}"


class Reapers(Check):
    """Nothing goes before its notice has run out, or beyond `maxDeletionsPerHour`."""

    def __init__(self, replay):
        super().__init__(replay)
        self._deleted = Counter()

    def apply(self, change, before):
        obj = change.obj
        if change.gone and (not_before := annotation(obj, NOT_BEFORE)):
            if not (due := annotation(obj, DUE)):
                yield f"{name_of(obj)} was deleted without a mark"
            elif (
                early := max(float(not_before), datetime.fromisoformat(due).timestamp()) - change.seen_at
            ) > 0:
                yield f"{name_of(obj)} was deleted {early:.1f} s before its notice ran out"
        if change.gone and (quota := label(obj, QUOTA)):
            self._deleted[quota] += 1
            policy, _, most = quota.partition(".")
            if self._deleted[quota] > int(most):
                yield f"{policy} has deleted {self._deleted[quota]} objects, and maxDeletionsPerHour is {most}"

    def final_problems(self):
        for obj in self.replay.all("ConfigMap"):
            if label(obj, FATE) == "protected" and annotation(obj, DUE):
                yield f"the protected {name_of(obj)} is still marked as due"
        for policy in self.replay.all("ReaperPolicy"):
            conditions = status_of(policy).get("conditions", [])
            reason = next((each["reason"] for each in conditions if each["type"] == "Ready"), None)
            if reason != label(policy, EXPECTS):
                yield f"the policy {name_of(policy)} is {reason}, not {label(policy, EXPECTS)}"


class Undo(Check):
    """What was deleted comes back as it was, and stays. A volume keeps its data meanwhile."""

    def __init__(self, replay):
        super().__init__(replay)
        self._originals = {}  # by name

    def apply(self, change, before):
        obj, name = change.obj, name_of(change.obj)
        if label(obj, FATE) == "undone":
            original = self._originals.setdefault(name, obj)
            if change.gone and obj["metadata"]["uid"] != original["metadata"]["uid"]:
                yield f"{name} was deleted again after its restore"
            elif _content(obj) != _content(original):
                yield f"{name} came back as {_content(obj)}, and was {_content(original)}"
        elif change.kind == "PersistentVolume" and _volume(obj) in (
            ("Released", "Delete"),
            ("Failed", "Delete"),
        ):
            yield f"the data of {name} was given up"

    def final_problems(self):
        for name in self._originals.keys() - {name_of(obj) for obj in self.replay.all("ConfigMap")}:
            yield f"{name} never came back"
        for volume in self.replay.all("PersistentVolume"):
            if _volume(volume) != ("Bound", "Delete"):
                yield f"{name_of(volume)} is left {' with the policy '.join(_volume(volume))}"


def _content(obj):
    return obj.get("data"), [owner["name"] for owner in obj["metadata"].get("ownerReferences", [])]


def _volume(volume):
    return volume["status"]["phase"], volume["spec"]["persistentVolumeReclaimPolicy"]


class Messages(Check):
    """Each ending, trigger and notice is told, truly and under one id. An id always has the same body."""

    def __init__(self, replay):
        super().__init__(replay)
        self._is_subscribed = False
        self._happened = {}  # whether a message is owed, by event and operation or object
        self._told = defaultdict(set)  # the ids of messages, by the same

    def apply(self, change, before):
        obj, status = change.obj, status_of(change.obj)
        event = change.kind.lower() + status.get("state", "").capitalize()
        if change.kind == "Subscription":
            self._is_subscribed = True
        elif change.kind == "Message":
            data = obj["data"]
            if before and before != obj:
                yield f"{name_of(obj)} was sent with two bodies"
            names = (
                [item["name"] for item in data["items"]]
                if data["event"] == "deletionDue"
                else [data["operation"]]
            )
            for name in names:
                self._told[data["event"], name].add(name_of(obj))
        elif change.gone and annotation(obj, NOT_BEFORE):
            self._note("deletionDue", obj)
        elif event in TOLD and not obj.get("spec", {}).get("dryRun"):
            self._note(event, obj)
        if "trigger" in status:
            self._note("triggerFired", obj)

    def _note(self, event, obj):
        self._happened.setdefault((event, name_of(obj)), self._is_subscribed)

    def final_problems(self):
        for (event, name), is_owed in self._happened.items():
            if is_owed and (event, name) not in self._told:
                yield f"no message told of {event} for {name}"
        for (event, name), messages in self._told.items():
            if event in TOLD and (event, name) not in self._happened:
                yield f"a message told of {event} for {name}, which did not happen"
            elif event in TOLD and len(messages) > 1:
                yield f"{event} for {name} was told under {len(messages)} ids"


CHECKS = (NodesOut, Actions, Triggers, Reapers, Undo, Messages)
