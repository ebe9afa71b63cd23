"""Users' text can steer no terminal, wherever it is shown."""

import json
import subprocess
import sys

import pytest

from app.cli.output import Output
from app.common.text import escaped
from app.sandbox import manifests

UNSAFE = "\x1b\x07\r\x7f\x85\x9b\u061c\u200b\u200f\u2028\u202a\u202e\u2066\u2069\ufeff\U000e0041"
ORDINARY = "naïve 日本語 עברית 👩\u200d💻"


def test_escaping_changes_neither_ordinary_text_nor_the_meaning_of_json():
    assert escaped(f"{ORDINARY}\n") == f"{ORDINARY}\n"
    assert escaped("a\x9b\u202e\ud800") == r"a\u009b\u202e\ud800"
    document = escaped(json.dumps([UNSAFE, f"\\{UNSAFE}"], ensure_ascii=False))
    assert document.isascii() and json.loads(document) == [UNSAFE, f"\\{UNSAFE}"]


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_the_log_escapes_messages_values_and_exceptions(log_format):
    program = f"""
import logging, structlog
from app.common.logs import configure_logging
configure_logging("info", {log_format!r})
text = {UNSAFE[1:]!a} + "\\x1b]0;title\\nforged"
structlog.get_logger().info(text, why=text, plain=text[4], many=[text], error=ValueError(text))
structlog.get_logger().error("failed", exc_info=ValueError(text))
logging.getLogger("library").error(text, exc_info=ValueError(text))
"""
    written = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.decode()
    assert written.count(r"\u202e") == 7
    assert not set(written) & set(UNSAFE[1:])
    assert "\x1b]" not in written and "\nforged" not in written


def test_the_command_escapes_messages_and_tables(capsys):
    output = Output()
    output.say(UNSAFE + ORDINARY)
    output.error(UNSAFE)
    output.table(["NAME", "AGE"], [["\u202e", "1s"], ["web", "2s"]])
    out, err = capsys.readouterr()
    assert not set(out + err) & set(UNSAFE) and ORDINARY in out
    assert out.splitlines()[-2:] == [r"\u202e  1s", "web     2s"]


async def test_answers_and_streams_escape_text_from_the_cluster(api, cluster):
    image, app = "sandbox.invalid/a\x9b\u2028\u202eb", {"app.kubernetes.io/instance": "web"}
    spec = {"containers": [{"name": "main", "image": image}]}
    tenant = f"/v1/tenants/{cluster.namespace}"
    async with api.stream("GET", f"{tenant}/pod-events") as stream:
        await cluster.create(manifests.pod("web", node="absent", manual=True, labels=app, spec=spec))
        async for event in stream.aiter_lines():
            if event.startswith("data: "):
                break
    for text in (event.removeprefix("data: "), (await api.get(f"{tenant}/apps/web/pods")).text):
        assert text.isascii() and json.dumps(image) in json.dumps(json.loads(text))
