"""Runs the benchmarks one after another, and exits with 1 if a target is missed."""

import argparse
import sys
from pathlib import Path

import uvloop

from tests.benchmarks import (
    blockers,
    chart,
    cleanups,
    commands,
    console,
    drains,
    expressions,
    failover,
    forecast,
    history,
    limits,
    policies,
    rolls,
    scale,
    unused,
)

BENCHMARKS = {
    "forecast": forecast.agreement,
    "drain": drains.full_node,
    "command": commands.beside_kubectl,
    "first-eviction": commands.first_eviction,
    "budget": drains.under_a_budget,
    "nodes": drains.many_nodes,
    "roll": rolls.hundred_nodes,
    "delete": cleanups.expired_config_maps,
    "undo": history.undo,
    "history": history.search,
    "console": console.large_map,
    "quiet": cleanups.quiet_reapers,
    "failover": failover.hand_over,
    "cache": scale.medium,
    "limits": limits.run,
    "large": scale.large,
    "blockers": blockers.report,
    "unused": unused.preview,
    "policies": policies.thousand,
    "expression": expressions.reaper,
}
USUAL = [
    name
    for name in BENCHMARKS
    if name not in ("large", "first-eviction", "blockers", "roll", "unused", "policies", "expression")
]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the comparisons")
    parser.add_argument("--row", action="append", choices=limits.ROWS, help="of limits, run only these")
    parser.add_argument(
        "--scale",
        type=float,
        default=1,
        help="of the benchmarks that take one, the share of each load to apply",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    rows = []
    for name in arguments.names or USUAL:
        print(f"{name} ...", flush=True)
        options = {
            "limits": (arguments.row or limits.ROWS, arguments.scale),
            "policies": (arguments.scale,),
            "expression": (arguments.repeats, arguments.scale),
            "unused": (arguments.repeats, arguments.scale),
            "command": (arguments.repeats, arguments.scale),
            "first-eviction": (arguments.repeats, arguments.scale),
            "undo": (arguments.repeats, arguments.scale),
            "history": (arguments.repeats, arguments.scale),
            "blockers": (arguments.repeats, arguments.scale),
        }.get(name, (arguments.repeats,))
        rows += uvloop.run(BENCHMARKS[name](*options))
    print("\nMedians", *rows, sep="\n\n")
    if arguments.chart:
        arguments.chart.write_text(chart.draw(rows))
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
