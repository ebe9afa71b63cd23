"""Digests, limits, wording and the configuration, without a cluster."""

import asyncio
import json
import logging
import random
from datetime import UTC, datetime

import msgspec
import pytest
import yaml
from typer.testing import CliRunner

from app.cli.main import cli
from app.common.problems import StartupError
from app.common.times import after
from app.config import ConfigError, load_config
from app.events.notify import outbox
from app.events.notify.config import ReceiverConfig, by_name
from app.events.notify.facts import TOPICS, Fact, Subject
from app.events.notify.outbox import Message, Outbox
from app.events.notify.senders import senders
from app.events.notify.wording import Wording, inert
from tests.support.receivers import TOKEN

NOW = datetime(2027, 1, 1, tzinfo=UTC)
WORDING = Wording("caretaker-system", "https://caretaker.example.com/")


def fact(topic="deleted", name="a", text="", **origin):
    return Fact(topic, Subject("Pod", name, "ci", name, message=text), **(origin or {"reaper": "pods"}))


def test_a_thousand_deletions_make_one_digest_and_a_sealed_message_never_changes():
    box = Outbox([], NOW)
    for number in range(1000):
        box.add(fact(name=f"pod-{number}"), now := after(NOW, number / 20))
        assert box.next_message(now) is None
    digest = box.next_message(after(now, 5))
    assert WORDING.title(digest) == "The reaper pods deleted 1,000 objects"
    assert len(WORDING.text(digest).splitlines()) == 12

    digest.sealed, body = True, WORDING.cloud_event(digest)
    box.add(fact(), now)
    stored = msgspec.json.decode(msgspec.json.encode(box), type=Outbox)
    assert WORDING.cloud_event(stored.messages[0]) == body and stored.messages[1].count == 1


def test_a_deletion_that_the_next_leader_finds_is_told_only_if_the_last_one_had_not():
    box = Outbox([], NOW)
    assert box.note(fact(name="told"), NOW)
    box = msgspec.json.decode(msgspec.json.encode(box), type=Outbox)
    found = [fact(name=name, reaper="pods", found_later=True) for name in ("told", "missed", "missed")]
    assert [box.note(each, NOW) for each in found] == [False, True, False]


def test_news_of_a_block_never_overtakes_older_news():
    box = Outbox([], NOW)
    for cleared in (False, True, False):
        box.add(fact("drainBlocked", operation="drain-1"), NOW, cleared=cleared)
    assert [message.cleared for message in box.messages] == [False, True, False]


@pytest.mark.parametrize("seed", range(3))
def test_what_is_stored_stays_within_its_limits_and_the_newest_message_stays(seed):
    chance, box, dropped = random.Random(seed), Outbox([], NOW), 0
    for number in range(300):
        text = "語" * chance.choice([0, 700])
        for each in range(chance.choice([1, 1, 1, 60]) if seed else 1):
            box.add(fact(name=str(each), text=text, operation=f"cleanup-{number}"), NOW)
        box.begin(fact("reaperHalted", reaper=str(number)), NOW)
    box.heard = {str(number): after(NOW, number + 1) for number in range(1500)}
    dropped += box.trim(NOW)
    assert dropped == 300 - len(box.messages) >= 100 and box.messages[-1].first.operation == "cleanup-299"
    assert len(msgspec.json.encode(box.messages)) <= outbox.MOST_BYTES + 300
    assert (len(box.lasting), len(box.heard), box.heard_until) == (250, 1000, after(NOW, 500))
    assert box.trim(after(NOW, 86401)) and not box.messages


@pytest.mark.parametrize(
    "text",
    [
        "<!channel>",
        "<@U123>",
        "&lt;!here&gt;",
        "@everyone",
        "@**all**",
        "<users/all>",
        "[docs](http://x)",
        "a\nb",
    ],
)
def test_users_text_pages_nobody_and_hides_no_link(text):
    assert not any(markup in inert(text) for markup in ("<", ">", "@", "&lt;", "](", "\n"))
    assert inert("a < b && c (d)") == "a < b && c (d)"


@pytest.mark.parametrize("topic", TOPICS)
def test_every_event_has_a_title_and_links_to_its_page(topic):
    by_reaper = topic in ("reaperHalted", "deletionDue")
    message = Message.of(fact(topic, **({"reaper": "ci.pods"} if by_reaper else {"operation": "id"})), NOW)
    data = json.loads(WORDING.cloud_event(message))["data"]
    pages = ("drains/id", "maintenances/id", "cleanups/id", "restores/id", "reapers/ci.pods")
    assert data["link"] in [f"https://caretaker.example.com/ui/#/{page}" for page in pages]
    assert ("ci.pods" if by_reaper else "id") in data["title"]
    assert "/ui/" not in Wording("own", None).text(message)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("{events: [drainBlock], toEnv: A}", "the nearest valid one is 'drainBlocked'"),
        ("{events: [], toEnv: A}", "at least 1"),
        ("{events: [deleted]}", "exactly one of toEnv and webhook"),
        (f"{{events: [deleted], toEnv: 'slack://{TOKEN}'}}", "not the address or secret itself"),
        (f"{{events: [deleted], webhook: {{url: 'http://a', secretEnv: whsec_{TOKEN}}}}}", "secret itself"),
        (f"{{events: [deleted], webhook: {{url: 'http://a', secretEnv: {TOKEN}+=}}}}", "secret itself"),
        (f"{{events: [deleted], webhook: {{url: 'http://a/{TOKEN * 30}', secretEnv: A}}}}", "at most 512"),
        (f"{{events: [deleted], webhook: {{url: 'http://a/{TOKEN}, secretEnv: A}}}}", "config.yaml"),
        (f"{{events: [deleted], webhook: {{url: 'ftp://{TOKEN}', secretEnv: A}}}}", "http://"),
        ("{events: [deleted], toEnv: A, namespaceSelector: }", "empty"),
        ("{events: [deleted], toEnv: A, namespaceSelector: ' '}", "empty"),
        ("{name: a, events: [deleted], toEnv: A}\n- {name: a, events: [deleted], toEnv: B}", "named a"),
    ],
)
def test_a_mistake_is_named_without_the_address(tmp_path, entry, cause):
    (tmp_path / "config.yaml").write_text(f"notify:\n- {entry}")
    with pytest.raises(ConfigError, match=cause) as refusal:
        load_config(tmp_path / "config.yaml")
    assert TOKEN not in str(refusal.value)


def test_a_receiver_keeps_its_name_when_the_list_is_reordered():
    a, b = (ReceiverConfig.model_validate({"events": ["deleted"], "toEnv": name}) for name in "AB")
    assert by_name([a, b]) == by_name([b, a]) and len(by_name([a, a, b])) == 3


def test_a_missing_secret_or_address_stops_the_start(monkeypatch):
    monkeypatch.setenv("ODD_URL", f"nothing://{TOKEN}")
    monkeypatch.setenv("TWO_URLS", f"json://127.0.0.1/{TOKEN}, json://127.0.0.1/other")
    webhook = {"url": "http://127.0.0.1/", "secretEnv": "UNSET_SECRET"}
    for fields in ({"toEnv": "UNSET_URL"}, {"toEnv": "ODD_URL"}, {"toEnv": "TWO_URLS"}, {"webhook": webhook}):
        with pytest.raises(StartupError, match=r"notify\[0\].* (UNSET|ODD|TWO)_") as refusal:
            senders([ReceiverConfig.model_validate({"events": ["deleted"], **fields})], WORDING)
        assert TOKEN not in str(refusal.value)


async def test_notify_test_sends_one_message_to_each_and_names_those_that_fail(receivers, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    notify = [
        receivers.webhook("hook", "deleted"),
        receivers.chat("deleted"),
        receivers.webhook("down", "deleted"),
    ]
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump({"notify": notify}))

    def run():
        return asyncio.to_thread(CliRunner().invoke, cli, ["notify-test", str(file)])

    result = await run()
    assert result.exit_code == 0, result.output
    assert [len(receivers.received[name]) for name in ("hook", "chat", "down")] == [1, 1, 1]

    receivers.status.update(down=404, chat=500)
    result = await run()
    assert result.exit_code == 1 and "it answered 404" in result.output and "2 of 3" in result.output
    assert TOKEN not in result.output + caplog.text
