"""A drain's forecast, as text for people."""

from app.cli.errors import Json, in_flags
from app.cli.output import Output, plural
from app.cli.reports import show_warnings

_MOST_NAMED = 5  # the table has them all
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


def show_plan(output: Output, plan: Json) -> None:
    held: dict[str, list[str]] = {}
    for blocker in plan["blockers"]:
        held.setdefault(blocker["pod"], []).append(blocker["reason"])

    def row(pod: Json) -> tuple[str, ...]:
        reasons = dict.fromkeys([*pod["reasons"], *held.get(pod["pod"], [])])
        return pod["node"], pod["pod"], pod["action"], ", ".join(reasons)

    output.table(("NODE", "POD", "ACTION", "REASONS"), map(row, plan["pods"]))
    show_warnings(output, plan)
    for group in _alike(plan["blockers"]):
        _show_group(output, group)
    output.say()
    if advice := flag_advice(plan["blockers"]):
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


def some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
