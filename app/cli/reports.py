"""The API's answers, as text for people."""

import re
from datetime import datetime

import typer

from app.cli.errors import Json, describe_blocker, describe_problem, in_flags
from app.cli.output import Output, plural, span

_MOST_NAMED = 5
_DAEMON_POD = re.compile(r"(\S+) stays, because a DaemonSet runs it\.")
# Warnings about a loss, or about something that a person must put back. The gravest is last.
_SERIOUS = (
    "is not confirmed stopped",
    "deleted to meet the deadline",
    "loses its emptyDir data",
    "will not be recreated",
    "would lose all its replicas",
    "Caretaker was refused",
    "is left surged",
)


def some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def tally(progress: Json) -> str:
    return f"{progress['done']}/{progress['total']}" if progress["total"] else ""


def describe_progress(operation: Json) -> str:
    return f"{operation['id']} {operation['state']} {tally(operation['progress'])}".rstrip()


def describe_start(operation: Json) -> str:
    total, is_drain = operation["progress"]["total"], "surges" in operation
    return f"{operation['id']} accepted" + (f": {plural(total, 'pod')} to move" if total and is_drain else "")


def describe_node_progress(node: Json) -> str:
    """A drain's node has a count of pods, and a maintenance's a message."""
    line = f"node/{node['name']} {node['state']}"
    if "progress" in node:
        return f"{line} {tally(node['progress'])}".rstrip()
    return f"{line}: {in_flags(node['message'])}" if node.get("message") else line


def show_items(output: Output, cleanup: Json, items: list[Json], now: datetime) -> None:
    if items:
        known = ("kind", "namespace", "name", "outcome", "reason", "message")
        keys = [key for key in known if key in items[0]]  # a restore's have no reason
        if any(item.get("freed") for item in items):
            keys.insert(-1, "frees")
        rows = (_with_due_time(item, now) | {"frees": _frees(item.get("freed") or {})} for item in items)
        output.table([key.upper() for key in keys], ([row.get(key) or "-" for key in keys] for row in rows))
    if items or any(cleanup["counts"].values()) or cleanup.get("remaining"):
        output.say(_counts(cleanup))


def _frees(freed: Json) -> str:
    parts = [f"{freed['cpu']:g} CPU"] if freed.get("cpu") else []
    for what in ("memory", "storage"):
        if size := freed.get(what):
            unit, factor = ("Gi", 1 << 30) if size >= 1 << 30 else ("Mi", 1 << 20)
            parts.append(f"{round(size / factor, 1):g}{unit} {what}")
    return ", ".join(parts)


def _with_due_time(item: Json, now: datetime) -> Json:
    if item.get("outcome") != "pending" or not item.get("dueAt"):
        return item
    due = datetime.fromisoformat(item["dueAt"])
    why = item["message"].removeprefix("It is not due yet.").lstrip()
    outcome = f"due in {span(now, due)}" if due > now else "due now"
    return item | {"outcome": outcome, "reason": None, "message": f"At {due:%Y-%m-%d %H:%M:%S %Z}. {why}"}


def show_operation(output: Output, operation: Json) -> None:
    output.say(describe_progress(operation), "bold")
    output.say(f"Requested by {operation['requestedBy']} at {operation['createdAt']}")
    if operation["finishedAt"]:
        output.say(f"Ended at {operation['finishedAt']}")
    for node in operation.get("nodes", []):
        output.say(describe_node_progress(node))
    if why := operation.get("waitingFor"):
        output.say(f"Waiting: {why}")
    if "counts" in operation:
        output.say(_counts(operation))
    show_warnings(output, operation)
    for blocker in operation.get("blockers", []):
        word, style = ("waiting", "yellow") if blocker["waitingHelps"] else ("blocked", "red")
        output.say(f"{word}: {describe_blocker(blocker)}", style)
    if operation["error"]:
        output.say(f"Error: {describe_problem({**operation['error'], 'blockers': []})}", "red")


def show_service(output: Output, status: Json) -> None:
    role = "leader" if status["leader"] else "standby"
    mode = ", read-only" if status["readOnly"] else ""
    output.say(f"Caretaker {status['version']} on {status['cluster']}", "bold")
    output.say(f"Replica {status['identity']} ({role}{mode})")
    output.table(
        ("KIND", "OBJECTS", "FRESH"),
        (
            (cache["kind"], cache["count"], "yes" if cache["fresh"] else f"no: {cache['reason']}")
            for cache in status["caches"]
        ),
    )
    for feature in status.get("disabledFeatures", []):
        output.say(f"Off: {feature['name']}. {feature['reason']}", "yellow")
    for why in status.get("unreadable", []):
        output.warn(why)


def show_warnings(output: Output, document: Json) -> None:
    show_minor_warnings(output, document)
    show_serious_warnings(output, document)


def show_minor_warnings(output: Output, document: Json) -> None:
    warnings = [warning for warning in document.get("warnings", []) if not _gravity(warning)]
    if pods := [found[1] for warning in warnings if (found := _DAEMON_POD.fullmatch(warning))]:
        output.say(
            f"{plural(len(pods), 'DaemonSet pod')} {'stays' if len(pods) == 1 else 'stay'}: {some(pods)}"
        )
    for warning in warnings:
        if not _DAEMON_POD.fullmatch(warning):
            output.warn(in_flags(warning))
    if omitted := document.get("warningsOmitted"):
        output.warn(f"{plural(omitted, 'more warning')} did not fit in the record.")


def show_serious_warnings(output: Output, document: Json) -> None:
    for warning in sorted(filter(_gravity, document.get("warnings", [])), key=_gravity):
        output.say(f"warning: {in_flags(warning)}", "bold red")


def _gravity(warning: str) -> int:
    return max((rank for rank, words in enumerate(_SERIOUS, 1) if words in warning), default=0)


def note_replay(output: Output, answer: Json, key: str | None) -> Json:
    """Say so if the key was used before, and return the mark for the operation's final document."""
    # With a key that the command made up, the earlier request was its own first try.
    if not (key and answer.get("replayed")):
        return {}
    warning = (
        f"This is a replay: the idempotency key started {answer['id']} at {answer['createdAt']}, "
        "so nothing new was started."
    )
    if answer["finishedAt"]:
        warning += f" It ended at {answer['finishedAt']}, and this is its result from then."
    output.warn(warning)
    return {"replayed": True}


def require_success(output: Output, operation: Json) -> None:
    if operation["state"] == "succeeded":
        return
    if operation["state"] == "cancelled":
        output.error(f"{operation['id']} was cancelled")
    else:
        problem = dict(operation["error"] or {})
        problem["blockers"] = operation.get("blockers") or problem.get("blockers")
        output.error(f"{operation['id']} failed: {describe_problem(problem)}")
    raise typer.Exit(1)


def _counts(cleanup: Json) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in cleanup["counts"].items() if count)
    if cleanup.get("unlisted"):
        counts += f"; {cleanup['unlisted']} of these are not listed"
    if cleanup.get("remaining"):
        return f"{counts}; {plural(cleanup['remaining'], 'object')} left for another cleanup"
    return counts or "No items."
