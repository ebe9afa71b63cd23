from datetime import UTC, datetime, timedelta

import pytest

from app.operations.expiry import too_large
from app.operations.store import Summary
from app.operations.stored import ITEMS_DROPPED
from app.sandbox import manifests
from tests.support import cleanups, records
from tests.support.problems import problem
from tests.support.waiting import eventually

START = datetime(2027, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("most_bytes", "trimmed", "deleted"),
    [(330, "", ""), (329, "a", ""), (229, "ab", ""), (129, "b", "a"), (1, "", "ab")],
)
def test_old_lists_go_first_then_old_records_and_never_the_newest(most_bytes, trimmed, deleted):
    summaries = [
        Summary(START, name, "succeeded", START + timedelta(hours=hour), 110, 100)
        for hour, name in enumerate("abc")
    ]
    summaries.append(Summary(START, "running", "running", None, 10_000, 9_000))
    assert too_large(summaries[::-1], most_bytes) == (list(trimmed), list(deleted))


async def test_a_preview_whose_list_was_removed_says_so(serve, cluster):
    expired = {"caretaker.internal/expires": "2020-01-01"}
    await cluster.create_all(manifests.config_map(f"old-{n}", annotations=expired) for n in range(80))
    rule = {"type": "ttl", "namespaces": [cluster.namespace], "kinds": ["configmaps"]}
    api = await serve(retention_bytes="5kB")
    first, second = [await cleanups.preview(api, rule) for _ in range(2)]

    path = f"/v1/cleanups/{first['id']}"
    shown = await records.answer_where(api, path, lambda cleanup: ITEMS_DROPPED in cleanup["warnings"])
    assert shown["counts"] == first["counts"] == {"wouldDelete": 80}
    problem(await api.get(f"{path}/items"), 410, "items-expired")
    problem(await api.post(f"{path}/apply"), 410, "items-expired")
    assert len(await cleanups.items(api, second)) == 80

    await api.stop()
    await serve(retention_bytes=1)

    async def only_the_newest_is_left():
        return list(await records.all_stored(cluster, "Cleanup")) == [second["id"]]

    await eventually(only_the_newest_is_left)
