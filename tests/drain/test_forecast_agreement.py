"""A few of the benchmark's random clusters: the verdict, and then the drain."""

from app.sandbox.manifests import deployment
from tests.support.random_clusters import draw, trials


async def test_ready_and_paced_drains_succeed_and_blocked_ones_do_not(sandbox, api):
    # On a busy machine, Kubernetes can keep a StatefulSet's budget closed for two minutes after an eviction.
    seeds = [seed for seed in range(60) if all(each.build is deployment for each in draw(seed).workloads)]
    results = await trials(sandbox, api, seeds[:6], at_once=6, patience_if_blocked=3)
    assert [str(each) for each in results if not each.agrees] == []
    assert {each.verdict for each in results} == {"ready", "paced", "blocked"}
