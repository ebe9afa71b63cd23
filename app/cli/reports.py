"""The API's answers, as text for people."""

import typer

from app.cli.errors import Json, describe_blocker, describe_problem, in_flags
from app.cli.output import Output, plural
from app.cli.progress import describe_node_progress, tally


def show_items(output: Output, cleanup: Json, items: list[Json]) -> None:
    if items:
        keys = ("kind", "namespace", "name", "outcome", "reason", "message")
        output.table(
            [key.upper() for key in keys], ([item.get(key) or "-" for key in keys] for item in items)
        )
    output.say(_counts(cleanup))


def show_operation(output: Output, operation: Json) -> None:
    output.say(f"{operation['id']} {operation['state']} {tally(operation['progress'])}", "bold")
    output.say(f"Requested by {operation['requestedBy']} at {operation['createdAt']}")
    if operation["finishedAt"]:
        output.say(f"Ended at {operation['finishedAt']}")
    for node in operation.get("nodes", []):
        output.say(describe_node_progress(node))
    if "counts" in operation:
        output.say(_counts(operation))
    show_warnings(output, operation)
    for blocker in operation.get("blockers", []):
        output.say(f"blocked: {describe_blocker(blocker)}", "yellow" if blocker["waitingHelps"] else "red")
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
    for warning in document.get("warnings", []):
        output.warn(in_flags(warning))
    if omitted := document.get("warningsOmitted"):
        output.warn(f"{plural(omitted, 'more warning')} did not fit in the record.")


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
    if cleanup["remaining"]:
        return f"{counts}; {plural(cleanup['remaining'], 'object')} left for another cleanup"
    return counts or "No items."
