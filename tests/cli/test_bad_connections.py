"""What the command makes of lost answers, broken streams and odd text."""

import json

UNAVAILABLE = (503, {"type": "unavailable", "title": "Unavailable", "status": 503, "detail": "No cluster"})


def drain(state, **fields):
    progress = {"done": 0, "total": 2}
    return {"id": "drain-abc123", "state": state, "progress": progress, "nodes": [], "error": None, **fields}


def test_request_whose_answer_is_lost_is_repeated_with_the_same_key(scripted):
    scripted.answers += [None, UNAVAILABLE, (202, drain("queued"))]
    assert scripted.run("drain", "a", "--no-wait").exit_code == 0
    keys = [request.headers["Idempotency-Key"] for request in scripted.requests]
    assert keys == [keys[0]] * 3


def test_giving_up_on_a_request_names_the_key_to_repeat_it_with(scripted):
    scripted.answers += [None] * 5
    result = scripted.run("drain", "a")
    assert result.exit_code == 1
    assert "Cannot reach Caretaker at http://127.0.0.1" in result.stderr
    assert f"--idempotency-key {scripted.requests[0].headers['Idempotency-Key']}" in result.stderr


def test_stream_that_ends_early_is_not_taken_for_the_end(scripted):
    scripted.answers += [(202, drain("queued")), [drain("running")], None, UNAVAILABLE, [drain("succeeded")]]
    result = scripted.run("drain", "a", "-o=json")
    assert (result.exit_code, json.loads(result.stdout)["state"]) == (0, "succeeded")
    assert result.stderr.count("Lost contact") == 1


def test_outage_that_lasts_says_how_to_pick_the_drain_up_again(scripted):
    scripted.answers += [(202, drain("queued")), None, lambda: scripted.clock.skip(600)]
    result = scripted.run("drain", "a")
    assert result.exit_code == 1
    assert len(scripted.requests) == 3
    assert "caretaker status drain-abc123 --follow" in result.stderr


def test_text_from_the_server_is_neither_markup_nor_escape_codes(scripted):
    message = "[/bold] :smile: [red]x \u2028\x1b[2J"
    blocker = {"pod": "a/b", "reason": "AdmissionWebhook", "waitingHelps": True, "message": message}
    failed = drain("failed", warnings=[message], blockers=[blocker], error={"detail": message})
    scripted.answers += [(202, drain("queued")), [failed]]
    result = scripted.run("drain", "a")
    assert result.exit_code == 1
    assert result.output.count("[/bold] :smile: [red]x") == 4
    assert "\x1b" not in result.output


def test_another_server_at_the_address_is_named_as_such(scripted):
    scripted.answers += [b"<html>It works!</html>"]
    result = scripted.run("status")
    assert result.exit_code == 1
    assert "did not answer as Caretaker does" in result.stderr


def test_status_names_what_cannot_be_read(scripted):
    service = {
        "version": "1",
        "cluster": "c",
        "identity": "i",
        "leader": True,
        "readOnly": False,
        "caches": [],
    }
    scripted.answers += [(200, service | {"unreadable": ["Pod a/odd cannot be read: why."]})]
    assert "warning: Pod a/odd cannot be read: why." in scripted.run("status").stdout


def test_every_page_of_a_preview_is_shown(scripted):
    preview = drain("succeeded", id="cleanup-abc123", counts={"wouldDelete": 2}, remaining=0)
    pages = [{"items": [{"name": "first"}], "next": "c+1"}, {"items": [{"name": "second"}], "next": None}]
    scripted.answers += [(202, preview), *((200, page) for page in pages)]
    result = scripted.run("cleanup", "--reaper", "old")
    assert "first" in result.stdout and "second" in result.stdout
    assert scripted.requests[-1].path == "/v1/cleanups/cleanup-abc123/items?cursor=c%2B1"
