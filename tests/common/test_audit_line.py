"""Whatever text an audit line carries, it is one line of printable ASCII that reads back the same."""

import json

import pytest

from app.common.times import parse_time
from app.events.audit import write_audit_line
from app.events.event import Actor, Events


@pytest.mark.parametrize("text", ["plain", 'a "b"\n', "\x1b[2J", "\x7f", "\x9b", "é\u202e", "\ud800"])
def test_text_is_escaped(text, capsys):
    Actor(Events(write_audit_line), "someone", "ttl").report(
        "delete", kind="Pod", namespace="a", name="b", uid="c", reason=text, outcome="deleted"
    )

    line = capsys.readouterr().out.removesuffix("\n")
    assert line.isascii() and line.isprintable()
    assert json.loads(line)["reason"] == text
    assert parse_time(time := json.loads(line)["time"]) and time.endswith("Z")
