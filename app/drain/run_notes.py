"""The note that a command in local mode keeps on each of its nodes, since it has no record to hold them with."""

import contextlib
import functools
import os
import socket
from datetime import datetime

import msgspec

from app.cache.records.base import Time
from app.cache.records.nodes import Node
from app.common.problems import ProblemError
from app.common.times import after
from app.drain.models import NodeHeld
from app.kube.resources import GROUP

RUN_NOTE = f"{GROUP}/run."  # an annotation's prefix; the operation's id follows
_LONGEST_HOLD = 3600.0


class RunNote(msgspec.Struct, frozen=True, omit_defaults=True):
    by: str
    host: str
    pid: int
    until: Time  # the command renews it for as long as it runs
    holds: bool = False
    lifts: str = ""  # a cancel would lift a cordon whose drain's id begins with this

    def is_live(self, now: datetime) -> bool:
        """One that lasts too long comes from a wrong clock, and must not hold its node for good."""
        lasts = now < self.until <= after(now, _LONGEST_HOLD)
        return lasts and (self.host != this_host() or _is_running(self.pid))


class HeldByCommand(NodeHeld):
    def __init__(self, node: str, operation: str, note: RunNote) -> None:
        detail = (
            f"{operation} holds the node {node}. {note.by} runs it on {note.host.partition('/')[0]}, as "
            f"process {note.pid}. Wait for it, or stop it there. If it was killed, its hold ends at "
            f"{note.until:%H:%M:%S %Z}."
        )
        ProblemError.__init__(self, detail, node=node, **{operation.partition("-")[0]: operation})


def notes_on(node: Node) -> dict[str, RunNote]:
    """By the id of the operation."""
    notes = {}
    for key, value in node.annotations.items():
        if key.startswith(RUN_NOTE):
            with contextlib.suppress(msgspec.DecodeError):
                notes[key.removeprefix(RUN_NOTE)] = msgspec.json.decode(value, type=RunNote)
    return notes


@functools.cache
def this_host() -> str:
    """Containers can share a host's name, while a process id means something only in one of them."""
    try:
        return f"{socket.gethostname()[:100]}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()[:100]


def _is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
