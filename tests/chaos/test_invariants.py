"""A clean run means something only if the judge can see each kind of breach."""

import pytest

from tests.chaos.invariants import CORDON_DRAIN, violations
from tests.chaos.ledger import Ledger, Order
from tests.chaos.observer import Change
from tests.chaos.report import shortfalls
from tests.chaos.scene import FOREIGN_TAINT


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


def judge(changes):
    history = [Change(revision, *change) for revision, change in enumerate(changes)]
    return violations(history[::-1], {"d": Order({"succeeded", "cancelled"}, "p")})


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


def test_an_orderly_surge_is_no_breach():
    surge = [web(2), pod("b"), pod("a", "n", gone=True), web(1)]
    assert judge([pod("a", "n"), CORDONED, *surge, drain("succeeded"), node()]) == []


def test_a_run_that_did_nothing_falls_short():
    assert {"faults: 0, of at least 100", "surges: 0, of at least 20"} <= set(shortfalls(Ledger(), 100))
