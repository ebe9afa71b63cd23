"""The pure decisions: which pods go, what budgets allow, and how an obstacle is explained."""

from types import SimpleNamespace

import pytest

from app.cache import kinds
from app.drain import budgets, explain
from app.drain.models import DrainRequest
from app.drain.node.budget_gate import PROBE_EVERY, BudgetGate
from app.drain.node.classify import MIRROR, classify
from app.kube.errors import Conflict, ObjectMissing, Rejected, Unreachable
from app.sandbox import manifests
from tests.support.pod_records import BARE, FUTURE, NOW, PAST, SCRATCH, owned_by, pod, record

DENIAL = 'admission webhook "guard.example.com" denied the request: no'


def budget(selecting=None, **fields):
    usual = {"observed": True, "allowed": 1, "healthy": 3, "desired_healthy": 2, "expected": 3}
    return record(kinds.BUDGETS, manifests.pdb("web", selecting), **usual | fields)


DAEMON, ORPHAN = owned_by("DaemonSet"), owned_by("DaemonSet", "missing")
FOREIGN_DAEMON = owned_by("DaemonSet", "missing", "apps.kruise.io/v1alpha1")


@pytest.mark.parametrize(
    ("fields", "options", "expected", "warnings"),
    [
        ({}, {}, "evict", 0),
        (BARE, {"podSelector": "app=db"}, "skip NotSelected", 0),
        (BARE | {"deleted_at": PAST}, {"skipWaitForDeleteTimeout": 59}, "skip Terminating", 1),
        ({"deleted_at": PAST}, {"skipWaitForDeleteTimeout": 61}, "evict", 0),
        ({"deleted_at": PAST}, {"skipWaitForDeleteTimeout": 0}, "evict", 0),
        (DAEMON | SCRATCH, {}, "skip DaemonSet", 1),
        (DAEMON, {"ignoreDaemonSets": False, "force": True}, "refuse DaemonSet", 0),
        (DAEMON | {"phase": "Failed"}, {}, "evict Finished", 0),
        (ORPHAN, {}, "refuse Unmanaged", 0),
        (ORPHAN, {"force": True}, "evict Unmanaged", 1),
        (FOREIGN_DAEMON, {}, "skip DaemonSet", 1),
        (FOREIGN_DAEMON, {"ignoreDaemonSets": False}, "evict", 0),
        (FOREIGN_DAEMON | {"phase": "Failed"}, {}, "evict Finished", 0),
        (BARE | {"unreadable": "why"}, {"force": True}, "skip Unreadable", 0),
        (BARE | {"annotations": {MIRROR: ""}}, {}, "skip Mirror", 0),
        (BARE | SCRATCH, {}, "refuse LocalStorage Unmanaged", 0),
        (BARE | SCRATCH, {"force": True}, "refuse LocalStorage", 1),
        (BARE | SCRATCH, {"force": True, "deleteEmptyDirData": True}, "evict LocalStorage Unmanaged", 2),
        (BARE | SCRATCH | {"phase": "Succeeded"}, {}, "evict Finished", 0),
    ],
)
def test_a_decision_has_every_reason_and_warning(fields, options, expected, warnings):
    request = DrainRequest.model_validate({"nodes": ["n"], **options})
    decision = classify(pod(**fields), request, {("ns", "missing")}, NOW)
    assert [decision.action, *decision.reasons] == expected.split()
    assert len(decision.warnings) == warnings


@pytest.mark.parametrize(
    ("subject", "candidate", "covered"),
    [
        (pod(), budget(), True),
        (pod(), budget({}), True),
        (pod(), budget(selector=None), False),
        (pod(), budget({"app": "db"}), False),
        (pod(namespace="other"), budget(), False),
        (pod(phase="Pending"), budget(), False),
        (pod(phase="Failed"), budget(), False),
        (pod(deleted_at=FUTURE), budget(), False),
    ],
)
def test_budgets_cover_the_pods_that_the_server_checks(subject, candidate, covered):
    assert bool(budgets.covering(subject, [candidate])) == covered


@pytest.mark.parametrize(
    ("ready", "fields", "free"),
    [
        (True, {"always_allow_unready": True}, False),
        (False, {"healthy": 2}, True),
        (False, {"healthy": 1}, False),
        (False, {"healthy": 1, "always_allow_unready": True}, True),
        (False, {"desired_healthy": 0}, False),
    ],
)
def test_an_unready_pod_may_cost_its_budget_nothing(ready, fields, free):
    assert budgets.is_free(pod(ready=ready), budget(**fields)) == free


def test_the_budget_gate_waits_for_a_charge_to_show_and_for_a_refusing_budget_to_change():
    clock = SimpleNamespace(monotonic=lambda: 100.0)
    gate, before, first, second = BudgetGate(clock), budget(), pod(name="a"), pod(name="b")
    assert gate.enter(before, first) == 0
    assert gate.enter(before, second) > 0
    gate.leave(before, first, charged=True, refused=False)
    assert gate.enter(before, second) > 0
    charged = budget(resource_version="2", disrupted=frozenset("a"))
    gate.on_budget_change(before, charged)
    assert gate.enter(charged, second) == 0
    gate.leave(charged, second, charged=False, refused=True)
    assert gate.enter(charged, second) == PROBE_EVERY
    assert gate.enter(budget(resource_version="3"), second) == 0


@pytest.mark.parametrize(
    ("fields", "node_ready", "reason"),
    [
        ({}, False, None),
        ({"deleted_at": FUTURE, "finalizers": ("a/b",)}, True, None),
        ({"deleted_at": NOW}, True, None),
        ({"deleted_at": PAST, "finalizers": ("a/b",)}, True, "Finalizer"),
        ({"deleted_at": FUTURE}, False, "NodeUnreachable"),
        ({"deleted_at": PAST}, True, "Terminating"),
    ],
)
def test_a_pod_that_does_not_stop_is_explained(fields, node_ready, reason):
    blocker = explain.not_stopping(
        pod(**fields), record(kinds.NODES, manifests.node("n", ready=node_ready)), NOW
    )
    assert (blocker and blocker.reason) == reason


@pytest.mark.parametrize(
    ("error", "reason", "helps"),
    [
        (Rejected(500, DENIAL), "AdmissionWebhook", True),
        (Rejected(429, DENIAL), "AdmissionWebhook", True),
        (Rejected(500, 'failed calling webhook "guard.example.com": EOF'), "AdmissionWebhook", True),
        (Rejected(429, "no", frozenset({"DisruptionBudget"})), "DisruptionBudget", True),
        (Rejected(429, "Too many requests"), "Throttled", True),
        (Rejected(403, "no", frozenset({"NamespaceTerminating"})), "Terminating", True),
        (Rejected(403, "no"), "Forbidden", False),
        (Rejected(403, "no", frozenset({"DisruptionBudget"})), "DisruptionBudget", True),
        (
            Rejected(403, 'poddisruptionbudgets.policy "web" is forbidden: User "x" cannot'),
            "Forbidden",
            False,
        ),
        (Rejected(503, "no"), "ClusterUnavailable", True),
        (Unreachable("reset"), "ClusterUnavailable", True),
    ],
)
def test_a_failed_request_is_explained(error, reason, helps):
    blocker = explain.failed_request("n", "ns/web", error)
    assert (blocker.reason, blocker.waiting_helps) == (reason, helps)
    assert blocker.objects == (["guard.example.com"] if reason == "AdmissionWebhook" else [])


@pytest.mark.parametrize(
    ("error", "gone"),
    [
        (ObjectMissing(404, "not found"), True),
        (Conflict(409, "the UID in the precondition does not match"), True),
        (Conflict(409, DENIAL), False),
        (Rejected(404, "a proxy's page"), False),
    ],
)
def test_only_the_servers_own_word_suggests_that_a_pod_is_gone(error, gone):
    assert explain.seems_gone(error) == gone
