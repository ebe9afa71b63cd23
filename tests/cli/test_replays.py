"""An idempotency key that is used again starts nothing, and the command does not pass the old result off as new."""

from app.sandbox import manifests

TIMES = {"createdAt": "2030-01-01T00:00:00Z", "finishedAt": "2030-01-01T00:01:00Z"}
ENDED = {"id": "drain-abc123", "state": "succeeded", "progress": {"done": 0, "total": 0}, **TIMES}
REPLAY = {**ENDED, "replayed": True, "nodes": [{"name": "a", "state": "succeeded"}]}


async def test_a_replay_is_named_and_shows_how_things_are_now(cluster, api, caretaker):
    node = await cluster.add_node()
    drain = ("drain", node, "--idempotency-key=patch-day")
    first = await caretaker(*drain, api=api)
    assert f"node/{node} drained" in first.stdout and "replay" not in first.stdout + first.stderr

    await api.post(f"/v1/nodes/{node}/uncordon")
    await cluster.run(manifests.pod("newcomer", node=node))
    again = await caretaker(*drain, "-ojson", api=api, status=1)
    assert again.json()["replayed"] is True
    assert "This is a replay" in again.stderr and f"node/{node} drained" not in again.stderr
    assert f"node/{node} was drained then. It is now uncordoned, with 1 pod." in again.stderr

    cleanup = (
        "cleanup",
        "finishedPods",
        "-n",
        cluster.namespace,
        "--older-than=1h",
        "--apply",
        "--idempotency-key=nightly",
    )
    await caretaker(*cleanup, api=api)
    old = await cluster.finished_pod("old", ago=10**6)
    again = await caretaker(*cleanup, "-ojson", api=api)
    assert again.json()["replayed"] is True and "nothing new was started" in again.stderr
    assert await cluster.exists(old)


def test_a_replay_succeeds_if_the_node_is_cordoned_gone_or_not_the_callers_to_read(scripted):
    for answer, words in (
        ((200, {"cordoned": True, "podCount": 2}), "It is now cordoned, with 2 pods."),
        ((404, {"title": "Not found", "status": 404}), "It no longer exists."),
        ((403, {"title": "Forbidden", "status": 403}), "Its present state is unknown: Forbidden"),
    ):
        scripted.answers += [(202, REPLAY), answer]
        result = scripted.run("drain", "a", "--idempotency-key=once")
        assert (result.exit_code, words in result.stdout) == (0, True), result.output


def test_a_replay_fails_if_reading_the_node_fails(scripted):
    scripted.answers += [(202, REPLAY), (500, {"title": "Internal error", "status": 500})]
    result = scripted.run("drain", "a", "--idempotency-key=once")
    assert (result.exit_code, "Run the command again" in result.output) == (1, True), result.output


def test_the_commands_own_second_try_is_no_replay(scripted):
    scripted.answers += [None, (202, REPLAY)]
    result = scripted.run("drain", "a")
    assert "node/a drained" in result.stdout and "replay" not in result.output


def test_cancel_prints_what_was_left_behind(scripted):
    left = {"state": "cancelled", "warnings": ["a is left cordoned."], "warningsOmitted": 2}
    scripted.answers += [(202, ENDED | {"state": "running"})] * 2 + [(200, ENDED | left)]
    output = scripted.run("cancel", "drain-abc123").output
    assert "a is left cordoned." in output and "2 more warnings" in output
