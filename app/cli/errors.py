"""Failures that the command explains to a person."""

import re
from typing import Any

Json = dict[str, Any]

_FLAGS = {
    "force": "--force",
    "surge": "--surge",
    "deleteEmptyDirData": "--delete-emptydir-data",
    "disableEviction": "--disable-eviction",
    "giveUpAfter": "--give-up-after",
    "gracePeriodSeconds": "--grace-period",
    "honorDoNotDisrupt": "--honor-do-not-disrupt",
    "ignoreDaemonSets": "--ignore-daemonsets",
    "maxFailures": "--max-failures",
    "maxUnavailable": "--max-unavailable",
    "returnTimeout": "--return-timeout",
    "podSelector": "--pod-selector",
    "skipWaitForDeleteTimeout": "--skip-wait-for-delete-timeout",
    "waitForJobs": "--wait-for-jobs",
    "waitForPods": "--wait-for-pods",
    "waitForReplacements": "--wait-for-replacements",
    "waitForVolumeDetach": "--wait-for-volume-detach",
}
# A plain word is a field only after "set". No Kubernetes name has a capital, so camelCase is safe anywhere.
_FIELD = re.compile(r"(?<=\b[Ss]et )(?:force|surge)\b(?![-/])|\b[a-z]+[A-Z]\w+")


class CommandError(Exception):
    """Ends the command with its text and a non-zero status."""

    def __init__(self, message: str, *, problem: Json | None = None) -> None:
        super().__init__(message)
        self.problem = problem or {"type": "about:blank", "title": "The command failed", "detail": message}


class Unavailable(CommandError):
    """The service gave no usable answer, and asking again may help."""


def in_flags(text: str) -> str:
    """The service's messages name request fields; the person at the prompt needs flags."""
    return _FIELD.sub(lambda found: _FLAGS.get(found[0], found[0]), text)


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
    return f"{blocker.get('pod') or blocker.get('node')} ({cause}) {in_flags(blocker['message'])}"
