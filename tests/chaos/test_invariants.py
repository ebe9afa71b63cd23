"""A clean run means something only if the judge can see each kind of breach."""

import pytest

from tests.chaos.invariants import EXCUSED, violations
from tests.chaos.ledger import Ledger, Order
from tests.chaos.observer import Change
from tests.chaos.report import shortfalls
from tests.chaos.scene import CORDON_DRAIN, COUNT_SET_BY, DUE, FOREIGN_TAINT


def thing(kind, name, labels=None, *, gone=False, **body):
    return kind, {"metadata": {"name": name, "labels": labels or {}}, **body}, gone


def node(*taints, cordoned=False):
    change = thing("Node", "n", spec={"unschedulable": cordoned, "taints": [FOREIGN_TAINT, *taints]})
    change[1]["metadata"]["annotations"] = {CORDON_DRAIN: "d"}
    return change


def pod(name, on="elsewhere", *, gone=False):
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    return thing("Pod", name, {"app": "web", "floor": "1"}, gone=gone, spec={"nodeName": on}, status=status)


def drain(state):
    status = {"state": state, "nodes": [{"name": "n", "state": state}]}
    return thing("Drain", "d", spec={"request": {}}, status=status)


def web(replicas):
    return thing("Deployment", "web", {"pool": "p", "size": "1"}, spec={"replicas": replicas})


def judge(changes, **orders):
    history = [Change(revision, *change) for revision, change in enumerate(changes)]
    return violations(history[::-1], orders or {"d": Order({"succeeded", "cancelled"}, "p")})


CORDONED, CANCELLED = node(cordoned=True), [node(), drain("cancelled")]
BREACHES = {
    "never ended": [drain("running")],
    "ended as failed": [node(), drain("failed")],
    "went from cancelled to running": [*CANCELLED, drain("running")],
    "n is not cordoned": [node(), drain("succeeded")],
    "a is on n": [CORDONED, pod("a", "n"), drain("succeeded"), node()],
    "n is still cordoned": [CORDONED, drain("cancelled"), node()],
    "n has the taints": [node({"key": "ours", "value": "d"}), drain("cancelled"), node()],
    "after it had ended": [*CANCELLED, CORDONED, node()],
    "web has replicas 2": [web(2), *CANCELLED, web(1)],
    "web has 0 Ready pods": [pod("a"), pod("a", gone=True), pod("b"), *CANCELLED],
    "protected ConfigMap c was deleted": [
        thing("ConfigMap", "c", {"fate": "protected"}, gone=True),
        *CANCELLED,
    ],
    "garbage c is still there": [thing("ConfigMap", "c", {"fate": "garbage"}), *CANCELLED],
    "no caller was given it": [thing("Cleanup", "twin", status={"state": "queued"}), *CANCELLED],
}


@pytest.mark.parametrize("breach", BREACHES)
def test_a_breach_is_found_even_if_it_was_mended_later(breach):
    (found,) = judge(BREACHES[breach])
    assert breach in found


@pytest.mark.parametrize(("seconds_before", "found"), [(1, 0), (3, 1)])
def test_a_pod_bound_to_the_cordoned_node_is_excused_only_just_before_the_ending(seconds_before, found):
    changes = [CORDONED, pod("a", None), pod("a", "n"), drain("succeeded"), node()]
    times = [1, 1, 1, 1 + seconds_before, 9]
    history = [Change(revision, *change, times[revision]) for revision, change in enumerate(changes)]
    counts = {}
    assert len(violations(history, {"d": Order({"succeeded"}, "p")}, counts)) == found
    assert counts == {EXCUSED: 1 - found}


def edited(change, **metadata):
    change[1]["metadata"] |= metadata
    return change


def roll(state, entry, name="m", *, action="none", nodes="n", **status):
    status |= {"state": state, "nodes": [{"name": each, "state": entry} for each in nodes]}
    return thing("Maintenance", name, spec={"action": action}, status=status)


def its_drain(state):
    change = drain(state)
    change[1]["spec"]["maintenance"] = "m"
    return edited(change, name="its")


def other_node(**labels):
    return [edited(node(cordoned=out), name="o", labels=labels) for out in (False, True, False)]


def job(uid):
    notes = {"caretaker.internal/maintenance": "m", "caretaker.internal/node": "n"}
    return edited(thing("Job", "j", spec={"suspend": False}), uid=uid, annotations=notes)


def delivery(key):
    return thing("Action", key, data={"maintenance": "m", "node": {"name": "n"}})


def message(key, event, **data):
    return thing("Message", key, data={"event": event, "operation": "m", **data})


def warned(seen_at, not_before, due=None):
    notes = {"not-before": str(not_before), DUE: due and f"1970-01-01T00:00:{due}Z"}
    return *edited(thing("ConfigMap", "c", gone=True), annotations=notes), seen_at


def undone(uid, data="old", *, gone=False):
    return edited(thing("ConfigMap", "c", {"fate": "undone"}, gone=gone, data=data), uid=uid)


def volume(phase, policy):
    return thing(
        "PersistentVolume", "v", spec={"persistentVolumeReclaimPolicy": policy}, status={"phase": phase}
    )


def limited(name):
    return thing("ConfigMap", name, {"quota": "team.1"}, gone=True)


def fired(name, trigger="faulty"):
    return roll("succeeded", "succeeded", name, trigger=trigger)


ROLLED = [CORDONED, roll("succeeded", "succeeded"), node()]
TROUBLED = edited(node(cordoned=True), labels={"trouble": "faulty", "episode": "1"})
SUBSCRIBED = thing("Subscription", "hook")
ONE_OUT = {"pool": "p", "most-out": "1"}
UNDONE = [undone("1"), undone("1", gone=True)]
FEATURE_BREACHES = {
    "m ended as failed": [node(), roll("failed", "skipped", action="job")],
    "but n is skipped": [CORDONED, roll("succeeded", "skipped"), node()],
    "but n is not cordoned": [node(), roll("succeeded", "succeeded")],
    "but n is still cordoned": [CORDONED, roll("cancelled", "skipped", action="job"), node()],
    "but n has the taints": [node({"key": "ours"}), roll("cancelled", "skipped", action="job"), node()],
    "its drain its goes on": [its_drain("running"), *ROLLED, its_drain("cancelled")],
    "its ended as failed": [*ROLLED, its_drain("failed")],
    "its was started by the service and never ended": [*ROLLED, its_drain("running")],
    "maxUnavailable is 1": [CORDONED, roll("running", "draining", nodes="no"), *other_node(), *ROLLED],
    "maxNodes is 1": [edited(node(cordoned=True), labels=ONE_OUT), *other_node(**ONE_OUT), *ROLLED],
    "uncordoned during its action": [CORDONED, roll("running", "acting"), node(), *ROLLED],
    "began its action, but n is not cordoned": [node(), job("1"), *ROLLED],
    "began its action, but a is on n": [CORDONED, pod("a", "n"), delivery("1"), *ROLLED],
    "began its action, but n is not": [node(), roll("running", "acting", action="manual"), *ROLLED],
    "a second action": [CORDONED, job("1"), job("1"), job("2"), *ROLLED],
    "a second action on n": [CORDONED, delivery("1"), delivery("2"), *ROLLED],
    "without its action": [node(), roll("succeeded", "succeeded", action="job")],
    "unarmed had no cause": [TROUBLED, fired("t", "unarmed"), *ROLLED],
    "started both t and u": [TROUBLED, fired("t"), fired("u"), *ROLLED],
    "deleted without a mark": [warned(20, 10), *ROLLED],
    "2.0 s before its notice ran out": [warned(10, 5, due=12), *ROLLED],
    "3.0 s before its notice ran out": [warned(12, 15, due=10), *ROLLED],
    "still marked as due": [
        edited(thing("ConfigMap", "c", {"fate": "protected"}), annotations={DUE: "x"}),
        *ROLLED,
    ],
    "team has deleted 2 objects": [limited("a"), limited("b"), *ROLLED],
    "policy p is None, not Armed": [thing("ReaperPolicy", "p", {"expects": "Armed"}), *ROLLED],
    "c never came back": [*UNDONE, *ROLLED],
    "c came back as": [*UNDONE, undone("2", "new"), *ROLLED],
    "deleted again after its restore": [*UNDONE, undone("2"), undone("2", gone=True), undone("3"), *ROLLED],
    "c was overwritten": [*(thing("ConfigMap", "c", {"fate": "protected"}, data=n) for n in "12"), *ROLLED],
    "data of v was given up": [volume("Released", "Delete"), volume("Bound", "Delete"), *ROLLED],
    "v is left Bound with the policy Retain": [volume("Bound", "Retain"), *ROLLED],
    "no message told of maintenanceSucceeded": [SUBSCRIBED, *ROLLED],
    "no message told of deletionDue": [*ROLLED, SUBSCRIBED, warned(20, 10, due=10)],
    "maintenanceFailed for m, which did not happen": [*ROLLED, message("1", "maintenanceFailed")],
    "under 2 ids": [*ROLLED, *(message(key, "maintenanceSucceeded") for key in "12")],
    "two bodies": [*ROLLED, *(message("1", "maintenanceSucceeded", count=n) for n in (1, 2))],
}


@pytest.mark.parametrize("breach", FEATURE_BREACHES)
def test_a_breach_of_a_features_promise_is_found(breach):
    (found,) = judge(FEATURE_BREACHES[breach], m=Order({"succeeded", "cancelled"}))
    assert breach in found


def test_a_restore_that_succeeds_before_its_objects_are_back_is_a_breach():
    changes = [*UNDONE, thing("Restore", "r", status={"state": "succeeded"}), undone("2")]
    (found,) = judge(changes, r=Order({"succeeded"}, brings_back=frozenset("c")))
    assert "['c'] are not back" in found


def test_a_surge_may_outlast_a_drain_only_while_another_drain_of_its_pool_runs():
    pooled = edited(node(), labels={"pool": "p"})
    orders = {name: Order({"cancelled"}, "p") for name in ("d", "e")}
    first = [pooled, edited(drain("running"), name="e"), web(2), drain("cancelled")]
    (found,) = judge([*first, edited(drain("cancelled"), name="e"), web(1)], **orders)
    assert "e ended as cancelled, but web has replicas 2" in found


@pytest.mark.parametrize(
    ("minimum", "setter", "is_breach"),
    [(1, "kube-controller-manager", False), (1, "caretaker", True), (2, "kube-controller-manager", True)],
)
def test_only_a_count_that_the_autoscaler_raised_outside_a_surge_may_outlast_it(minimum, setter, is_breach):
    def autoscaler(least):
        return thing(
            "HorizontalPodAutoscaler", "web", {"pool": "p", "size": "1"}, spec={"minReplicas": least}
        )

    raised = edited(web(2), **{COUNT_SET_BY: [setter]})
    found = judge([web(1), autoscaler(minimum), raised, autoscaler(1), *CANCELLED, web(1)])
    assert bool(found) == is_breach
    assert judge([web(1), autoscaler(minimum), raised, autoscaler(1), *CANCELLED])  # but not for good


def test_an_orderly_surge_is_no_breach():
    surge = [web(2), pod("b"), pod("a", "n", gone=True), web(1)]
    assert judge([pod("a", "n"), CORDONED, *surge, drain("succeeded"), node()]) == []


def test_a_run_that_did_nothing_falls_short():
    assert {"faults: 0, of at least 100", "surges: 0, of at least 20"} <= set(shortfalls(Ledger(), 100))
