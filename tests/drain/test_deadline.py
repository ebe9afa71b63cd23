"""A drain's deadline, and what a maintenance asks of drains."""

import json

import pytest

from app.common.times import after
from app.drain.cordon import CORDON_DRAIN
from app.drain.forecast.deadline import Deadline
from app.drain.forecast.waits import KEEP
from app.drain.models import MAX_TAKEOVER_BYTES, DrainOptions, NodeHeld
from app.sandbox import manifests
from tests.support import drains, records
from tests.support.callers import API, Caller
from tests.support.pod_records import NOW, pod
from tests.support.random_clusters import caught_up, plan, until_counted
from tests.support.waiting import eventually

DELETIONS = {"method": "DELETE", "path": "/pods/"}


@pytest.mark.parametrize(
    ("fields", "options", "due", "grace_then"),
    [
        ({}, {}, 70, 30),
        ({"grace_seconds": 600}, {}, -500, 100),
        ({"grace_seconds": 600}, {"gracePeriodSeconds": 10}, 90, 10),
        ({"grace_seconds": 20}, {"gracePeriodSeconds": -1}, 80, 20),
        ({"grace_seconds": 0}, {}, 99, 1),
        ({"deleted_at": after(NOW, 500)}, {}, 98, 2),
    ],
)
def test_a_pod_is_due_its_grace_period_before_the_deadline(fields, options, due, grace_then):
    deadline, subject = Deadline(DrainOptions.model_validate(options | {"deadline": 100}), NOW), pod(**fields)
    assert deadline.due(subject) == after(NOW, due)
    assert deadline.grace(subject, after(NOW, max(due, 0))) == grace_then
    assert deadline.grace(subject, after(NOW, 1000)) == 1
    assert deadline.due(pod(deleted_at=after(NOW, 100))) is None


async def guarded_pod(cluster, name, node, grace=30):
    """Its budget never lets it go."""
    spec = {"terminationGracePeriodSeconds": grace}
    made = await cluster.run(manifests.pod(name, node=node, labels={"app": name}, spec=spec))
    await until_counted(cluster, await cluster.create(manifests.pdb(name, min_available=1)))
    return made


async def test_each_pod_is_deleted_at_its_own_time_through_a_handover(cluster, serve, clock, capsys):
    node, (plain,) = await drains.node_with_pods(cluster, "plain")
    slow, quick = await guarded_pod(cluster, "slow", node, 1200), await guarded_pod(cluster, "quick", node)
    kept = await cluster.run(manifests.pod("kept", node=node, annotations={KEEP: "true"}))
    lingering = await cluster.run(manifests.pod("lingering", node=node, stop_seconds=9000))
    await cluster.delete(lingering, grace=9000)
    api = await serve(clock=clock)
    await caught_up(api, cluster)
    options = {"deadline": "1h", "honorDoNotDisrupt": True, "timeout": "10m", "giveUpAfter": 1}
    hit = set(map(drains.full_name, (slow, quick, kept, lingering)))

    forecast = await plan(api, node, **options)
    assert (forecast["verdict"], set(forecast["deletedAtDeadline"])) == ("paced", hit)
    caller = await Caller.new(cluster)
    await caller.allow("create", f"drains.{API}")
    refused = await api.post("/v1/drains", json={"nodes": [node], **options}, headers=caller.headers)
    assert refused.status_code == 403 and "override" in refused.text
    assert (await api.post("/v1/drains", json={"nodes": [node], **options})).status_code == 409  # no force

    drain = await drains.start(api, node, **options)
    await cluster.wait_gone(plain)
    for reason in ("DisruptionBudget", "DoNotDisrupt"):
        blocker = await drains.blocker(api, drain, reason)
        assert blocker["waitingHelps"] and "the deadline deletes it" in blocker["message"]
    assert await drains.is_untouched(cluster, slow)
    clock.skip(2400)
    await cluster.wait_gone(slow)
    await api.stop()
    api = await serve(clock=clock)
    await records.answer_where(api, "/v1/status", lambda status: status["leader"])
    assert await drains.is_untouched(cluster, quick) and await drains.is_untouched(cluster, kept)
    clock.skip(1200)

    final = await drains.ended(api, drain)
    assert set(final["deletedAtDeadline"]) == hit and not await cluster.pods_on(node)
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if '"atDeadline":true' in line]
    graces = {line["name"]: line["gracePeriodSeconds"] for line in lines if line["outcome"] == "deleted"}
    assert 1100 < graces.pop("slow") <= 1200 and graces == {"quick": 1, "kept": 1, "lingering": 1}


async def test_no_node_waits_for_its_turn_past_the_deadline_and_a_refused_deletion_is_explained(
    cluster, serve, proxy, clock
):
    first = await cluster.add_node()
    guarded = await guarded_pod(cluster, "guarded", first)
    second, (free,) = await drains.node_with_pods(cluster, "free")
    api = await serve(clock=clock, kubeconfig=proxy.kubeconfig)
    await caught_up(api, cluster)
    proxy.answer(403, **DELETIONS)

    drain = await drains.start(api, first, second, deadline="1h")
    await drains.blocker(api, drain, "DisruptionBudget")
    assert not await drains.is_cordoned(cluster, second)
    clock.skip(1800)
    await cluster.wait_gone(free)
    assert not proxy.seen(**DELETIONS)
    clock.skip(1800)
    assert "for the deadline has failed" in (await drains.blocker(api, drain, "Forbidden"))["message"]
    proxy.heal()
    assert (await drains.ended(api, drain))["deletedAtDeadline"] == [drains.full_name(guarded)]

    # A deadline within the grace period still evicts what can be evicted, with the grace cut to fit.
    third, _ = await drains.node_with_pods(cluster, "hurried", spec={"terminationGracePeriodSeconds": 900})
    assert (await drains.drained(api, third, deadline="5m"))["deletedAtDeadline"] == []
    assert 200 < proxy.seen(**drains.EVICTIONS)[-1].json()["deleteOptions"]["gracePeriodSeconds"] <= 300


async def test_a_node_that_is_taken_over_stays_cordoned_and_its_first_drain_goes_on(cluster, serve, clock):
    node = await cluster.add_node()
    guarded = await guarded_pod(cluster, "guarded", node)
    scratch = await cluster.run(
        manifests.pod("scratch", node=node, empty_dir=True, annotations={KEEP: "true"})
    )
    other, (later,) = await drains.node_with_pods(cluster, "later")
    api = await serve(clock=clock)
    await caught_up(api, cluster)
    service = api.service.services.drains
    options = {"uncordonOnFailure": True, "deleteEmptyDirData": True, "honorDoNotDisrupt": True}
    first = await drains.start(api, node, other, **options)
    await drains.blocker(api, first, "DisruptionBudget")
    request = DrainOptions.model_validate({"deadline": "1h", "force": True}).for_node(node)

    with pytest.raises(NodeHeld):
        await service.start_for("spot", "drain-spot", request, "trigger:spot")
    for _ in range(2):
        taker = await service.start_for("spot", "drain-spot", request, "trigger:spot", take_over=True)
        assert (taker.id, taker.maintenance, taker.requested_by) == ("drain-spot", "spot", "trigger:spot")

    lost = await drains.ended(api, first, "failed")
    assert lost["takenOver"] == {node: "drain-spot"} and "drain-spot" in lost["error"]["detail"]
    assert [each["error"] for each in lost["nodes"]] == ["urn:caretaker:problem:node-taken-over", None]
    assert not await cluster.exists(later) and not lost["blockers"]
    held = await cluster.get("Node", node)
    assert held["spec"]["unschedulable"] and held["metadata"]["annotations"][CORDON_DRAIN] == "drain-spot"

    # The pod that its options refuse holds up no other, and is never deleted.
    await drains.blocker(api, {"id": taker.id}, "DisruptionBudget")
    clock.skip(3600)
    final = await drains.ended(api, {"id": taker.id}, "failed")
    assert final["error"]["type"].endswith("pods-refused") and await drains.is_untouched(cluster, scratch)
    assert final["deletedAtDeadline"] == [drains.full_name(guarded)]
    assert not [warning for warning in final["warnings"] if "uncordoned" in warning]


async def test_a_drain_that_cannot_record_another_takeover_is_cancelled(cluster, api):
    node, _ = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    first = await drains.start(api, node, force=True)
    service = api.service.services.drains
    lost = {f"{number:a>250}": "drain-earlier" for number in range(MAX_TAKEOVER_BYTES // 250)}
    await service.store.records.patch(first["id"], {"spec": {"takenOver": lost}})
    request = DrainOptions.model_validate({"deadline": "1h", "force": True}).for_node(node)

    await service.start_for("spot", "drain-spot", request, "trigger:spot", take_over=True)
    final = await drains.ended(api, first, "cancelled")
    assert (final["cancelledBy"], final["takenOver"]) == ("drain-spot", lost)

    async def is_the_takers():
        held = await cluster.get("Node", node)
        return held["metadata"].get("annotations", {}).get(CORDON_DRAIN) == "drain-spot"

    await eventually(is_the_takers)
