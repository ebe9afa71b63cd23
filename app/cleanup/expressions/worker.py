"""The child process that evaluates. An expression that takes too much time or memory ends only this process.

CEL's own budget counts only the turns of loops, and a few calls of `replace` can fill any memory.
"""

import os
import resource
import signal
import sys
import time
from typing import Any

import msgspec

from app.cleanup.expressions.language import Answer, Program, evaluate

MEMORY = 128 << 20
SLICE = 0.02  # CPU seconds after which it answers with what it has, so that the next rule gets a turn


class Request(msgspec.Struct):
    program: Program
    api_version: str
    kind: str
    hidden_annotation: str
    bodies: list[bytes]
    cpu_limit: float


class Reply(msgspec.Struct):
    answers: list[Answer]  # for the first of the bodies
    cpu_seconds: float


def frame(message: Request | Reply) -> bytes:
    encoded = msgspec.msgpack.encode(message)
    return len(encoded).to_bytes(4) + encoded


def _subject(request: Request, body: bytes) -> Any:
    """Without what Caretaker's own notice changes, so that the notice cannot change the verdict."""
    subject = msgspec.json.decode(body)
    metadata = subject["metadata"]
    metadata.pop("managedFields", None)
    if annotations := metadata.pop("annotations", None):
        annotations.pop(request.hidden_annotation, None)
    if annotations:
        metadata["annotations"] = annotations
    return subject | {"apiVersion": request.api_version, "kind": request.kind}  # a list's items lack these


def _answer(request: Request) -> Reply:
    answers, began = list[Answer](), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, request.cpu_limit)  # its signal ends the process, even inside C++
    for body in request.bodies:
        try:
            answers.append(evaluate(request.program, _subject(request, body)))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            answers.append(
                Answer(error="the object is nested too deeply, or has a value that cannot be read")
            )
        if time.process_time() - began > SLICE:
            break
    signal.setitimer(signal.ITIMER_PROF, 0)
    return Reply(answers, time.process_time() - began)


def main(niceness: int) -> None:
    os.nice(niceness)
    evaluate(Program(jmespath="kind", group_by="''"), {"kind": "any"})  # no rule pays for the imports
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # other systems refuse or ignore this limit
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    reply = Reply([], 0)  # the first one says that it has started
    while True:
        sys.stdout.buffer.write(frame(reply))
        sys.stdout.buffer.flush()
        if not (header := sys.stdin.buffer.read(4)):
            return
        reply = _answer(msgspec.msgpack.decode(sys.stdin.buffer.read(int.from_bytes(header)), type=Request))


if __name__ == "__main__":
    main(int(sys.argv[1]))
