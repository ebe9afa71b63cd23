"""A drain's forecast, as text for people."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from app.cli.client import Client
from app.cli.errors import CommandError, Json, in_flags
from app.cli.output import Output, plural
from app.cli.reports import show_minor_warnings, show_serious_warnings, some

_VERDICTS = {
    "ready": "every eviction will be accepted now",
    "paced": "it will finish, at the speed that budgets and replacements allow",
    "blocked": "waiting will not help",
    "refused": "the options do not allow some pods",
}
_FLAGS_THAT_ALLOW = {
    "Unmanaged": "--force",
    "LocalStorage": "--delete-emptydir-data",
    "DaemonSet": "--ignore-daemonsets",
}


def flag_advice(blockers: list[Json]) -> str | None:
    reasons = {blocker["reason"] for blocker in blockers}
    flags = [flag for reason, flag in _FLAGS_THAT_ALLOW.items() if reason in reasons]
    return f"To allow these pods, add {' '.join(flags)}" if flags else None


@contextmanager
def advising_flags() -> Iterator[None]:
    """Adds to a refusal the flags that would allow its pods."""
    try:
        yield
    except CommandError as error:
        if advice := flag_advice(error.problem.get("blockers") or []):
            raise CommandError(f"{error}\n{advice}", problem=error.problem) from error
        raise


async def ask_for_plan(
    client: Client, output: Output, path: str, request: Json, show: Callable[[Output, Json], None]
) -> None:
    """The command fails if the real run would."""
    plan = await client.post(path, request)
    output.document(plan)
    if not output.is_json:
        show(output, plan)
    if plan["verdict"] in ("refused", "blocked"):
        raise typer.Exit(1)


def show_plan(output: Output, plan: Json) -> None:
    held: dict[str, list[str]] = {}
    for blocker in plan["blockers"]:
        held.setdefault(blocker["pod"], []).append(blocker["reason"])

    def row(pod: Json) -> tuple[str, ...]:
        reasons = dict.fromkeys([*pod["reasons"], *held.get(pod["pod"], [])])
        return pod["node"], pod["pod"], pod["action"], ", ".join(reasons)

    # The warnings have one line for all the pods of DaemonSets.
    pods = [pod for pod in plan["pods"] if (pod["action"], pod["reasons"]) != ("skip", ["DaemonSet"])]
    if pods:
        output.table(("NODE", "POD", "ACTION", "REASONS"), map(row, pods))
    _conclude(output, plan, plan["blockers"])


def show_maintenance_plan(output: Output, plan: Json) -> None:
    nodes = plan["nodes"]
    rows = (
        (place, node["name"], node["group"] or "-", node["verdict"]) for place, node in enumerate(nodes, 1)
    )
    output.table(("ORDER", "NODE", "GROUP", "VERDICT"), rows)
    output.say(f"At most {plural(plan['maxUnavailable'], 'node')} will be out at once.")
    if plan["waitingFor"]:
        output.say(f"It would wait first: {plan['waitingFor']}")
    _conclude(output, plan, [blocker for node in nodes for blocker in node["blockers"]])


def _conclude(output: Output, plan: Json, blockers: list[Json]) -> None:
    show_minor_warnings(output, plan)
    for group in _alike(blockers):
        _show_group(output, group)
    output.say()
    show_serious_warnings(output, plan)
    if advice := flag_advice(blockers):
        output.say(advice)
    output.say(f"Verdict: {plan['verdict']} ({_VERDICTS[plan['verdict']]}). Nothing was changed.", "bold")


def _alike(blockers: list[Json]) -> list[list[Json]]:
    """Blockers with one cause and one remedy. Those that need a person come first."""
    groups: dict[object, list[Json]] = {}
    for blocker in sorted(blockers, key=lambda each: each["waitingHelps"]):
        groups.setdefault((blocker["reason"], blocker["waitingHelps"], blocker["message"]), []).append(
            blocker
        )
    return list(groups.values())


def _show_group(output: Output, group: list[Json]) -> None:
    first = group[0]
    label, style = ("Waits", "yellow") if first["waitingHelps"] else ("Blocked", "red")
    output.say(f"\n{label}: {plural(len(group), 'pod')} ({first['reason']})", style)
    output.say(f"  {some([each['pod'] or each['node'] for each in group])}")
    if objects := [name for each in group for name in each["objects"]]:
        output.say(f"  Look at {some(objects)}")
    output.say(f"  {in_flags(first['message'])}")
