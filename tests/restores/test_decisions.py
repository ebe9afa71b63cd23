"""What a restore sends, and in which order. None of this needs a cluster."""

import random
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from app.history.restores import manifests
from app.history.restores.models import MOST_LISTED, Item, RestoreRequest, TooMuchToRestore, pack, unpack
from app.history.restores.plan import MOST_OBJECTS, Plan
from app.kube import resources
from app.kube.resources import Resource

WIDGETS = Resource("example.com", "v1", "widgets", "Widget")
ROLES = Resource("rbac.authorization.k8s.io", "v1", "roles", "Role")
BINDINGS = Resource("rbac.authorization.k8s.io", "v1", "rolebindings", "RoleBinding")
TOMORROW = datetime(2027, 1, 2, tzinfo=UTC)


def saved(name, *owners, **body):
    return {"metadata": {"name": name, "uid": name, "ownerReferences": [{"uid": o} for o in owners]}, **body}


def prepared(resource, body):
    return manifests.prepared(resource, body, "restore-1", TOMORROW)


def test_only_what_a_person_could_have_written_is_sent():
    metadata = {
        "name": "a",
        "namespace": "shop",
        "uid": "old",
        "resourceVersion": "7",
        "creationTimestamp": "2020-01-01T00:00:00Z",
        "deletionTimestamp": "2020-01-02T00:00:00Z",
        "ownerReferences": [{"uid": "gone"}],
        "labels": {"app": "a"},
        "annotations": {
            "note": "x",
            "caretaker.internal/due": "2020-01-01",
            "caretaker.internal/keep": "2020-01-01",
        },
        "finalizers": ["foregroundDeletion", "example.com/own"],
    }
    body = {"metadata": metadata, "status": {"phase": "Done"}}
    assert prepared(resources.DEPLOYMENTS, body) == {
        "metadata": {
            "name": "a",
            "namespace": "shop",
            "labels": {"app": "a"},
            "annotations": {
                "note": "x",
                "caretaker.internal/keep": "2027-01-02T00:00:00Z",
                "caretaker.internal/restored-by": "restore-1",
                "caretaker.internal/restored-from": "old",
            },
            "finalizers": ["example.com/own"],
        }
    }
    assert prepared(WIDGETS, body)["status"] == {"phase": "Done"}


def test_a_selector_that_a_person_chose_stays_and_a_dead_token_goes():
    spec = {"manualSelector": True, "selector": {"matchLabels": {"controller-uid": "mine"}}, "template": {}}
    assert prepared(resources.JOBS, saved("job", spec=spec))["spec"] == spec
    token = saved("token", type="kubernetes.io/service-account-token", data={"token": "old"})
    assert "data" not in prepared(resources.SECRETS, token)


def test_a_volume_comes_back_reserved_for_its_claim_and_not_released():
    claim = {"namespace": "shop", "name": "data"}
    volume = saved("volume", spec={"claimRef": claim | {"uid": "old", "resourceVersion": "7"}})
    assert prepared(resources.VOLUMES, volume)["spec"] == {"claimRef": claim}


@pytest.mark.parametrize(
    ("resource", "status", "finished"),
    [
        (resources.PODS, {"phase": "Succeeded"}, True),
        (resources.PODS, {"phase": "Failed"}, True),
        (resources.PODS, {"phase": "Running"}, False),
        (resources.JOBS, {"conditions": [{"type": "Complete", "status": "True"}]}, True),
        (resources.JOBS, {"conditions": [{"type": "FailureTarget", "status": "True"}]}, True),
        (resources.JOBS, {"conditions": [{"type": "Suspended", "status": "True"}]}, False),
        (resources.JOBS, {}, False),
        (WIDGETS, "any shape", False),
        (WIDGETS, {"completionTime": "2026-01-01T00:00:00Z"}, True),
        (WIDGETS, {"completionTime": None}, False),
    ],
)
def test_what_counts_as_finished(resource, status, finished):
    assert manifests.has_finished(resource, {"status": status}) is finished


def test_a_headless_service_stays_headless():
    assert list(manifests.fallbacks(resources.SERVICES, {"spec": {"clusterIP": "None", "ports": []}})) == []


def order_of(*objects):
    plan = Plan()
    for resource, body in objects:
        plan.add("entry", resource, body, went_along=True)
    return [[step.item.name for step in stage] for stage in plan.stages()]


def test_data_comes_before_whatever_would_make_it_anew():
    assert order_of(
        (resources.STATEFUL_SETS, saved("database", "cluster")),
        (resources.CLAIMS, saved("claim", "database")),
        (resources.SECRETS, saved("password", "cluster")),
        (BINDINGS, saved("binding", "cluster")),
        (ROLES, saved("role", "cluster")),
        (WIDGETS, saved("cluster")),
        (resources.DEPLOYMENTS, saved("web")),
        (resources.NAMESPACES, saved("shop", "cluster")),
    ) == [["shop"], ["claim", "password"], ["web"], ["cluster"], ["role"], ["binding"], ["database"]]


@pytest.mark.parametrize("seed", range(20))
def test_owners_come_first_and_a_circle_loses_nothing(seed):
    chance, names = random.Random(seed), [str(number) for number in range(30)]
    kinds = [resources.CONFIG_MAPS, resources.DEPLOYMENTS, WIDGETS, ROLES]
    owners = {name: chance.sample(names[:at], min(at, chance.randrange(3))) for at, name in enumerate(names)}
    objects = [
        (chance.choice(kinds), saved(name, *owners[name])) for name in chance.sample(names, len(names))
    ]
    stage_of = {name: at for at, stage in enumerate(order_of(*objects)) for name in stage}
    assert all(stage_of[owner] < stage_of[name] for name in names for owner in owners[name])

    circles = [(chance.choice(kinds), saved(name, *chance.sample(names, 2))) for name in names]
    assert sorted(name for stage in order_of(*circles) for name in stage) == sorted(names)


def test_the_last_deletion_of_a_name_counts():
    plan = Plan()
    for entry in ("2", "3", "1"):
        plan.add(entry, resources.CONFIG_MAPS, {"metadata": {"name": "a", "uid": entry}}, went_along=False)
    plan.skip_needless()
    assert [uid for uid, step in plan.steps.items() if step.item.outcome == "pending"] == ["3"]
    with pytest.raises(TooMuchToRestore, match="since and until"):
        plan.require_room(MOST_OBJECTS)


def test_an_ephemeral_claim_comes_back_only_with_its_pod():
    plan = Plan()
    plan.add("entry", resources.PODS, saved("bare"), went_along=True)
    for pod in ("bare", "replica"):
        claim = saved(f"{pod}-scratch", pod)
        claim["metadata"]["ownerReferences"][0] |= {"apiVersion": "v1", "kind": "Pod", "controller": True}
        plan.add("entry", resources.CLAIMS, claim, went_along=True)
    plan.skip_needless()
    assert [uid for uid, step in plan.steps.items() if step.item.outcome == "skipped"] == ["replica-scratch"]


def test_a_list_that_is_too_long_keeps_its_failures():
    noise = random.Random(1)
    items = [Item("entry", "Pod", "shop", noise.randbytes(100).hex(), "") for _ in range(MOST_LISTED + 1)]
    items[-1].outcome = "failed"
    packed, listed = pack(items)
    assert len(packed) <= 700_000
    assert unpack(packed) == [items[-1], *items[: listed - 1]]


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({}, "exactly one"),
        ({"operation": "a", "reaper": "b"}, "exactly one"),
        ({"reaper": "b"}, "needs since"),
        ({"entries": []}, "at least 1"),
        ({"entries": ["web"]}, "id of an entry"),
        ({"entries": ["0" * 16], "since": "2027-01-01T00:00:00Z"}, "do not go with"),
        ({"reaper": "b", "since": "2027-01-02T00:00:00Z", "until": "2027-01-01T00:00:00Z"}, "before since"),
        ({"operation": "a", "dryrun": False}, "dryRun"),
    ],
)
def test_a_bad_request_names_its_cause(request_, cause):
    with pytest.raises(ValidationError, match=cause):
        RestoreRequest.model_validate(request_)
