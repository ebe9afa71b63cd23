"""A few random clusters: the verdict, and then the drain."""

from tests.support.random_clusters import trials

# None has a StatefulSet, whose budget a busy Kubernetes can keep closed for two minutes after an eviction.
SEEDS = [1, 4, 5, 7, 13, 14, 84]


async def test_ready_and_paced_drains_succeed_and_blocked_ones_do_not(sandbox, api):
    results = await trials(sandbox, api, SEEDS, at_once=len(SEEDS), patience_if_blocked=3)
    assert [str(each) for each in results if not each.agrees] == []
    assert {each.verdict for each in results} == {"ready", "paced", "blocked"}
