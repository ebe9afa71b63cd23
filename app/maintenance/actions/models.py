"""How far an action has come. It is stored with its node, and is all that the next leader needs."""

from typing import Literal

from pydantic import AwareDatetime

from app.common.models import Output
from app.maintenance.config import Until


class ActionFailed(Exception):
    """The text is a sentence that says why."""


class ActionProgress(Output):
    name: str
    """The action's name in the configuration."""
    id: str
    """The name of its Job, or the `webhook-id` of every delivery."""
    until: Until = "done"
    began_at: AwareDatetime
    deadline: AwareDatetime
    node_uid: str
    boot_id: str = ""
    """The node's boot id before the action."""
    job_namespace: str | None = None
    """Null for a webhook."""
    job_uid: str | None = None
    """Stored before the Job may run. From then on no other Job is made."""
    started: bool = False
    """Whether the Job was let run, or the webhook was accepted."""
    outcome: Literal["succeeded", "failed"] | None = None
    message: str = ""
    """What it waits for, or how it ended."""
