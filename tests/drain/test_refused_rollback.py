"""A rollback that is refused ends and says what is left. One that meets an outage waits."""

import json

import pytest

from app.common.clock import Clock
from app.drain.cordon import DRAINING
from app.drain.retries import NotYet, Retries, is_refusal
from app.drain.rollback import AT_ONCE
from app.kube.errors import Rejected, Unreachable, WriteRefused
from app.operations.models import MAX_WARNINGS
from app.sandbox import manifests
from tests.support import drains
from tests.support.proxy import status_body
from tests.support.waiting import eventually

NODE_PATCHES = {"method": "PATCH", "path": "/nodes/"}
DENIAL = 'admission webhook "guard.example.com" denied the request: frozen'


@pytest.mark.parametrize(
    ("error", "refusal"),
    [
        *((Rejected(code, "no"), True) for code in (400, 403, 404, 409, 422, 500)),
        *((Rejected(code, DENIAL), True) for code in (401, 429, 500, 503)),
        *((Rejected(code, "later"), False) for code in (401, 408, 429, 502, 503, 504)),
        (Unreachable("no answer"), False),
        (WriteRefused("not the leader"), False),
    ],
)
def test_a_refusal_is_told_from_an_outage(error, refusal):
    assert is_refusal(error) == refusal


async def cancel_against_refusals(api, drain, clock):
    """Moves the clock on by less than a minute, in steps, and returns the drain as it ended."""
    await api.post(f"/v1/drains/{drain['id']}/cancel")
    for _ in range(5):
        if (await api.get(f"/v1/drains/{drain['id']}", params={"wait": "1s"})).json()["finishedAt"]:
            break
        clock.skip(10)
    return await drains.ended(api, drain, "cancelled")


async def taint_keys(cluster, node):
    return [taint["key"] for taint in (await cluster.get("Node", node))["spec"].get("taints", [])]


async def test_a_cancel_that_is_denied_everywhere_ends_and_names_what_is_left(cluster, proxy, serve, clock):
    first = await cluster.add_node()
    await cluster.run(
        manifests.deployment("solo", 1, spec={"nodeSelector": {"kubernetes.io/hostname": first}})
    )
    # Each of these gives a warning, so that the list is full before the cancel.
    await cluster.create_all(manifests.pod(f"bare-{n}", node=first) for n in range(MAX_WARNINGS))
    others = [await cluster.add_node() for _ in range(2 * AT_ONCE)]
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    drain = await drains.start(api, first, *others, surge=True)
    await drains.blocker(api, drain, "NoCapacity")
    proxy.answer(500, status_body(500, DENIAL), **NODE_PATCHES)
    proxy.answer(403, method="PATCH", path="/scale$")

    final = await cancel_against_refusals(api, drain, clock)

    leftovers = "\n".join(final["warnings"][:3])
    assert f"left cordoned: {first}. Caretaker was refused" in leftovers and DENIAL in leftovers
    assert f"left tainted: {first}" in leftovers and f"and {len(others) - 4} more" in leftovers
    assert "solo is left surged. Set it back to 1 replicas" in leftovers
    assert len(final["warnings"]) == MAX_WARNINGS
    assert await drains.is_cordoned(cluster, first)
    assert (await api.get(f"/v1/nodes/{first}")).json()["drain"] is None


async def test_what_is_allowed_is_put_back_and_a_cordon_that_was_denied_is_not_called_left(
    cluster, proxy, serve, clock
):
    first, _ = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    second, locked = await cluster.add_node(), await cluster.add_node()
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    drain = await drains.start(api, first, second)
    await eventually(lambda: drains.is_cordoned(cluster, first))
    proxy.answer(422, **NODE_PATCHES, where=lambda sent: "taints" in sent.json().get("spec", {}))
    proxy.answer(403, method="PATCH", path=f"/nodes/{locked}$")

    warnings = "\n".join((await cancel_against_refusals(api, drain, clock))["warnings"])
    assert not await drains.is_cordoned(cluster, first)
    assert f"left tainted: {first}, {second}." in warnings and "left cordoned" not in warnings

    denied = await drains.start(api, locked)
    await drains.blocker(api, denied, "Forbidden")
    warnings = (await cancel_against_refusals(api, denied, clock))["warnings"]
    assert warnings[0].startswith(f"No cordon or taint of this drain shows on {locked}")


async def test_an_outage_is_waited_out_and_the_nodes_are_then_as_they_were(cluster, proxy, serve, clock):
    first, _ = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    second = await cluster.add_node(taints=[{"key": "reserved", "effect": "NoSchedule"}])
    api = await serve(kubeconfig=proxy.kubeconfig, clock=clock)
    drain = await drains.start(api, first, second)
    await eventually(lambda: drains.is_cordoned(cluster, first))

    proxy.drop(**NODE_PATCHES, times=6)
    proxy.answer(503, **NODE_PATCHES)
    sent = len(proxy.seen(**NODE_PATCHES))
    await api.post(f"/v1/drains/{drain['id']}/cancel")

    def has_tried_often():
        clock.skip(30)
        return len(proxy.seen(**NODE_PATCHES)) > sent + 15

    await eventually(has_tried_often)
    assert (await drains.current(api, drain))["state"] == "running"
    assert DRAINING in await taint_keys(cluster, second)
    proxy.heal()
    clock.skip(5)
    await drains.ended(api, drain, "cancelled")

    assert not await drains.is_cordoned(cluster, first)
    assert [await taint_keys(cluster, node) for node in (first, second)] == [[], ["reserved"]]
    for node in (first, second):
        await assert_no_trace(cluster, node)


async def test_a_cancel_removes_the_notes_of_a_cordon_that_kubectl_has_lifted(cluster, proxy, serve):
    node, _ = await drains.node_with_pods(cluster, "slow", stop_seconds="never")
    api = await serve(kubeconfig=proxy.kubeconfig)
    drain = await drains.start(api, node, reason="repair")
    await eventually(lambda: drains.is_cordoned(cluster, node))
    proxy.answer(503, **NODE_PATCHES, where=lambda sent: sent.json().get("spec", {}).get("unschedulable"))
    await cluster.patch(manifests.node(node), {"spec": {"unschedulable": None}})

    await drains.cancel(api, drain)

    await assert_no_trace(cluster, node)


async def assert_no_trace(cluster, node):
    metadata = (await cluster.get("Node", node))["metadata"]
    assert not metadata.get("annotations")
    assert "caretaker" not in [entry["manager"] for entry in metadata["managedFields"]], json.dumps(metadata)


async def test_a_step_that_only_waits_is_no_failure_and_heeds_no_old_retry_after():
    pauses, failures = [], []
    throttled = Rejected(429, "later", retry_after=30)
    answers = [throttled, NotYet(), NotYet()]

    class Hurried(Clock):
        async def sleep(self, seconds):
            pauses.append(seconds)

    async def attempt(_):
        if answers:
            raise answers.pop(0)

    left, _ = await Retries(["step"], attempt, Hurried(), failures.append).run(1)
    assert (left, failures) == ([], [throttled])
    assert [pause >= 30 for pause in pauses] == [True, False, False]
