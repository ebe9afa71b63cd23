"""A few of the benchmark's random clusters: the verdict, and then the drain."""

from tests.support.random_clusters import trials


async def test_ready_and_paced_drains_succeed_and_blocked_ones_do_not(sandbox, api):
    results = await trials(sandbox, api, range(6), at_once=6, patience_if_blocked=3)
    assert [str(each) for each in results if not each.agrees] == []
    assert {each.verdict for each in results} == {"ready", "paced", "blocked"}
