"""Failures that the command explains to a person."""

from typing import Any

Json = dict[str, Any]


class CommandError(Exception):
    """Ends the command with its text and a non-zero status."""

    def __init__(self, message: str, *, problem: Json | None = None) -> None:
        super().__init__(message)
        self.problem = problem or {"type": "about:blank", "title": "The command failed", "detail": message}


class Unavailable(CommandError):
    """The service gave no usable answer, and asking again may help."""


def describe_problem(problem: Json) -> str:
    """An RFC 9457 problem, with the fields and pods that it names."""
    lines = [str(problem.get("detail") or problem.get("title") or "The service gave no reason")]
    fields = (f"{error['field']}: {error['message']}" for error in problem.get("errors") or [])
    lines += [f"  {field}" for field in fields if field not in lines[0]]  # the detail may quote them already
    lines += [f"  {describe_blocker(blocker)}" for blocker in problem.get("blockers") or []]
    if problem.get("status") == 401:
        lines.append("Set CARETAKER_TOKEN to a bearer token that the cluster accepts.")
    return "\n".join(lines)


def describe_blocker(blocker: Json) -> str:
    cause = blocker["reason"]
    if blocker.get("objects"):
        cause += f": {', '.join(blocker['objects'])}"
    if not blocker.get("waitingHelps"):
        cause += "; waiting will not help"
    return f"{blocker.get('pod') or blocker.get('node')} ({cause}) {blocker['message']}"
