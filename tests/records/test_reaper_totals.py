import pytest

from app.sandbox.client import ApiError
from tests.support import cleanups, records
from tests.support.waiting import eventually


async def test_a_late_write_cannot_lower_a_reapers_totals_and_a_pause_loses_none(cluster, serve, proxy):
    rule = {"type": "finishedPods", "namespaces": [cluster.namespace], "olderThan": "1h"}
    api = await serve(kubeconfig=proxy.kubeconfig, config=cleanups.reaper_config(rule))

    async def stored_total_is(count):
        stored = await records.all_stored(cluster, "Reaper")
        return stored and stored["reaper"]["status"]["deleted"] == count

    await cluster.finished_pod("first", ago=7200)
    await eventually(lambda: stored_total_is(1))
    delayed = proxy.hold(method="PATCH", path="/reapers/", where=lambda sent: b"deleted" in sent.body)
    await cluster.finished_pod("second", ago=7200)
    late = await delayed.reached()
    (await api.post("/v1/reapers/reaper/pause")).raise_for_status()
    delayed.release()
    await eventually(lambda: stored_total_is(2))

    record = await records.stored(cluster, "Reaper", "reaper")
    assert record["spec"] == {"pausedBy": "admin"}
    with pytest.raises(ApiError) as refusal:
        await cluster.patch(record, late.json())
    assert refusal.value.status == 409
