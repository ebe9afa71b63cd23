"""How often the verdict of a plan agrees with the drain that follows, on seeded random clusters."""

from app.sandbox.control_plane import Sandbox
from tests.benchmarks.results import Row
from tests.benchmarks.scene import caretaker
from tests.support.random_clusters import trials

CLUSTERS = 60


async def agreement(_repeats):
    """The seeds are the repeats."""
    with Sandbox(start_seconds=0.2, stop_seconds=0.2) as sandbox:
        async with caretaker(sandbox) as api:
            results = await trials(sandbox, api, range(CLUSTERS), at_once=20)
    row = Row(f"Forecast of {len(results)} random clusters")
    for verdict in ("ready", "paced", "blocked"):
        given = [each for each in results if each.verdict == verdict]
        row.add(f"{verdict}, clusters", len(given))
        row.add(f"{verdict}, agreed", sum(each.agrees for each in given))
    misses = [each for each in results if not each.agrees]
    for miss in misses:
        print(miss)
    row.at_least("percent in agreement", 100 * (1 - len(misses) / len(results)), 100)
    return [row]
