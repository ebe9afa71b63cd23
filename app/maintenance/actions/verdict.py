"""Whether an action that has started is over, from its node and its Job."""

from datetime import datetime
from typing import Literal, NamedTuple

from app.cache.records.jobs import Job
from app.cache.records.nodes import Node
from app.maintenance.actions.models import ActionProgress

# A shutdown kills the Job before the node shows any sign of it. After this long, no shutdown is coming.
SHUTDOWN_PATIENCE = 300.0


class Verdict(NamedTuple):
    outcome: Literal["succeeded", "failed"] | None
    message: str


def is_gone(progress: ActionProgress, node: Node | None) -> bool:
    return node is None or node.uid != progress.node_uid


def has_rebooted(progress: ActionProgress, node: Node | None) -> bool:
    return node is not None and not is_gone(progress, node) and node.boot_id not in ("", progress.boot_id)


def effect(progress: ActionProgress, node: Node | None) -> Verdict | None:
    """What the node alone shows."""
    if progress.until == "rebooted" and has_rebooted(progress, node):
        return Verdict("succeeded", "The node has rebooted.")
    if progress.until == "nodeGone" and is_gone(progress, node):
        return Verdict("succeeded", "The node is gone.")
    return None


def judge(progress: ActionProgress, node: Node | None, job: Job | None, now: datetime) -> Verdict:
    if seen := effect(progress, node):
        return seen
    name = f"Job {progress.job_namespace}/{progress.id}"
    if progress.until == "done" and progress.job_namespace is None:
        return Verdict("succeeded", "The webhook was accepted.")
    if progress.until == "done" and job and job.phase == "Succeeded":
        return Verdict("succeeded", f"The {name} succeeded.")
    if node is None or is_gone(progress, node):
        return Verdict("failed", "The node was removed during the action.")
    failed = Verdict(
        "failed",
        f"The {name} failed. `kubectl logs -n {progress.job_namespace} job/{progress.id}` may say why.",
    )
    if progress.until == "done":
        if job is None:
            return Verdict(
                "failed", f"The {name} was removed before its result was read. It is not run again."
            )
        if job.phase != "Failed":
            return Verdict(None, f"Waiting for the {name} to finish.")
        if has_rebooted(progress, node):
            return Verdict("succeeded", f"The {name} ended when the node rebooted.")
        return (
            failed if node.ready else Verdict(None, f"The {name} died. Waiting to see if the node reboots.")
        )
    waiting = f"Waiting for the node to {'reboot' if progress.until == 'rebooted' else 'be removed'}."
    if job and job.phase == "Failed":
        since = (now - (job.finished_at or progress.began_at)).total_seconds()
        if node.ready and since >= SHUTDOWN_PATIENCE:
            return failed
        return Verdict(None, f"{waiting} The {name} has died, as it would in a shutdown.")
    return Verdict(None, f"{waiting} The {name} has not finished." if job and not job.finished else waiting)
