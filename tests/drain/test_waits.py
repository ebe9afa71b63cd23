"""waitForJobs, waitForPods and honorDoNotDisrupt."""

from datetime import timedelta

import pytest

from app.cache.records.pods import ContainerStatus
from app.drain.forecast.waits import DO_NOT_DISRUPT, KEEP, SAFE_TO_EVICT, wait_for
from app.drain.models import DrainOptions
from app.drain.node.classify import classify
from app.sandbox import manifests
from tests.support import drains, records
from tests.support.pod_records import BARE, NOW, PAST, SCRATCH, owned_by, pod
from tests.support.random_clusters import plan

JOB = owned_by("Job", version="batch/v1") | {"can_finish": True}
JOBS, HONOR = {"waitForJobs": True}, {"honorDoNotDisrupt": True}


def marked(key, value, **fields):
    return {"annotations": {key: value}, "started_at": PAST, **fields}


@pytest.mark.parametrize(
    ("fields", "options", "expected"),
    [
        (JOB, {}, None),
        (JOB, JOBS, ("WaitingToFinish", True, None)),
        (JOB | {"phase": "Pending"}, JOBS, None),
        (
            JOB | {"phase": "Pending", "statuses": (ContainerStatus("init"),)},
            JOBS,
            ("WaitingToFinish", True, None),
        ),
        (JOB | {"phase": "Succeeded"}, JOBS, None),
        (JOB | {"deleted_at": NOW}, JOBS, None),
        (owned_by("Job", version="example.com/v1"), JOBS, None),
        (BARE, {"waitForPods": "app=web"}, ("WaitingToFinish", True, None)),
        (BARE, {"waitForPods": "app=db"}, None),
        ({}, {"waitForPods": "app=web"}, ("WaitingToFinish", False, None)),
        (marked(DO_NOT_DISRUPT, "true"), {}, None),
        (marked(DO_NOT_DISRUPT, "true"), HONOR, ("DoNotDisrupt", False, None)),
        (marked(DO_NOT_DISRUPT, "true", **JOB), HONOR, ("DoNotDisrupt", True, None)),
        (marked(DO_NOT_DISRUPT, "true", phase="Failed"), HONOR, None),
        (marked(DO_NOT_DISRUPT, "false"), HONOR, None),
        (marked(DO_NOT_DISRUPT, "5m"), HONOR, ("DoNotDisrupt", True, 240)),
        (marked(DO_NOT_DISRUPT, "1m"), HONOR, None),
        (marked(DO_NOT_DISRUPT, "soon"), HONOR, ("DoNotDisrupt", False, None)),
        (marked(SAFE_TO_EVICT, "false"), HONOR, ("DoNotDisrupt", False, None)),
        (marked(SAFE_TO_EVICT, "true"), HONOR, None),
        (marked(KEEP, "true"), HONOR, ("DoNotDisrupt", False, None)),
        (marked(KEEP, "2030-01-01T00:00:30Z"), HONOR, ("DoNotDisrupt", True, 30)),
        (marked(KEEP, "2029-12-31"), HONOR, None),
        ({"annotations": {KEEP: "true", DO_NOT_DISRUPT: "5m"}}, HONOR, ("DoNotDisrupt", False, None)),
    ],
)
def test_which_pods_are_waited_for_and_until_when(fields, options, expected):
    wait = wait_for(pod(**fields), DrainOptions.model_validate(options), NOW)
    found = wait and (
        wait.blocker.reason,
        wait.blocker.waiting_helps,
        wait.until and (wait.until - NOW) / timedelta(seconds=1),
    )
    assert found == expected


@pytest.mark.parametrize(
    ("options", "action"), [({}, "refuse"), (JOBS, "evict"), (JOBS | {"deadline": 60}, "refuse")]
)
def test_a_pod_that_is_left_to_finish_needs_no_permission_unless_a_deadline_may_delete_it(options, action):
    request = DrainOptions.model_validate(options).for_node("n")
    assert classify(pod(**JOB | SCRATCH), request, (), NOW).action == action


async def test_other_pods_leave_while_jobs_finish_and_marks_last(cluster, serve, clock):
    node, (plain,) = await drains.node_with_pods(cluster, "plain")
    await cluster.run(manifests.job("batch", empty_dir=True))
    (job,) = [each for each in await cluster.pods_on(node) if each["metadata"].get("ownerReferences")]
    runner = await cluster.run(manifests.pod("runner", node=node, labels={"role": "runner"}))
    timed = await cluster.run(manifests.pod("timed", node=node, annotations={DO_NOT_DISRUPT: "10m"}))
    kept = await cluster.run(manifests.pod("kept", node=node, annotations={SAFE_TO_EVICT: "false"}))
    api = await serve(clock=clock)
    await drains.until_cached(api, node, 5)
    options = JOBS | HONOR | {"waitForPods": "role=runner"}
    expected = {
        drains.full_name(job): ("WaitingToFinish", True),
        drains.full_name(runner): ("WaitingToFinish", True),
        drains.full_name(timed): ("DoNotDisrupt", True),
        drains.full_name(kept): ("DoNotDisrupt", False),
    }

    def waits(answer):
        return {each["pod"]: (each["reason"], each["waitingHelps"]) for each in answer["blockers"]}

    forecast = await plan(api, node, **options)
    assert (forecast["verdict"], waits(forecast)) == ("blocked", expected)
    drain = await drains.start(api, node, **options)
    await cluster.wait_gone(plain)
    await records.answer_where(api, f"/v1/drains/{drain['id']}", lambda answer: waits(answer) == expected)
    assert all([await drains.is_untouched(cluster, each) for each in (job, runner, timed, kept)])

    clock.skip(600)
    await cluster.wait_gone(timed)
    await cluster.patch(kept, {"metadata": {"annotations": {SAFE_TO_EVICT: None}}})
    await cluster.wait_gone(kept)
    assert await drains.is_untouched(cluster, job) and await drains.is_untouched(cluster, runner)
    await cluster.finish(job)
    await cluster.finish(runner)
    final = await drains.ended(api, drain)
    assert not await cluster.pods_on(node) and not [each for each in final["warnings"] if "marked" in each]

    # Without the options, marks only give warnings, and nothing new is stored.
    other, _ = await drains.node_with_pods(
        cluster, "both", annotations={KEEP: "true", DO_NOT_DISRUPT: "true"}
    )
    await drains.until_cached(api, other, 1)
    forecast, final = await plan(api, other), await drains.drained(api, other)
    for answer in (forecast, final):
        assert len([each for each in answer["warnings"] if "Set honorDoNotDisrupt" in each]) == 2
    record = await records.stored(cluster, "Drain", final["id"])
    assert forecast["verdict"] == "ready" and record["spec"]["request"] == {"nodes": [other], "force": True}
    assert set(record["spec"]) == {"request", "requestedBy", "createdAt"}
    assert not [key for key in record["status"] if "Deadline" in key]
    for field, value in (("waitForPods", " "), ("waitForPods", "a in"), ("deadline", 0)):
        refused = await api.post("/v1/drains", json={"nodes": [node], field: value})
        assert refused.status_code == 422 and field in refused.text
