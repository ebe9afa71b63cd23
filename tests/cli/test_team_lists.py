"""The command for someone with rights in one namespace."""

from types import SimpleNamespace

from tests.support.callers import API
from tests.support.policies import TTL, account, headers_of, may, policy, status_where


async def test_team_cleans_up_and_lists_its_own(cluster, api, here):
    await account(
        cluster, "team", may("*", f"cleanups.{API}", f"reapers.{API}"), may("list delete", "configmaps")
    )
    await status_where(cluster, await cluster.create(policy("maps", TTL, account="team")))
    team = SimpleNamespace(url=api.url, headers=await headers_of(cluster, "team"))

    await here(team, "cleanup", "--reaper", f"{cluster.namespace}.maps")

    assert "cleanup-" in await here(team, "get", "cleanups", "-n", cluster.namespace)
    assert f"{cluster.namespace}.maps" in await here(team, "get", "reapers", "-n", cluster.namespace)
