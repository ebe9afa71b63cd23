from datetime import timedelta

import msgspec
import pytest

from app.cache import kinds, live
from app.cleanup.targets.deletion import is_half_deleted
from app.common.times import utcnow


@pytest.mark.parametrize(
    ("phase", "finalizers", "seconds_ago", "expected"),
    [
        ("Succeeded", [], 5, True),
        ("Failed", [], 5, True),
        ("Running", [], 5, False),
        ("Succeeded", ["example.com/hold"], 5, False),
        ("Succeeded", [], -30, False),
    ],
)
def test_only_a_finished_pod_that_nothing_holds_is_deleted_again(phase, finalizers, seconds_ago, expected):
    now = utcnow()
    metadata = {
        "name": "done",
        "namespace": "ci",
        "uid": "1",
        "resourceVersion": "1",
        "creationTimestamp": now - timedelta(hours=1),
        "deletionTimestamp": now - timedelta(seconds=seconds_ago),
        "finalizers": finalizers,
    }
    body = msgspec.json.encode({"metadata": metadata, "spec": {}, "status": {"phase": phase}})
    assert is_half_deleted(live.record_from(kinds.PODS, body), now) is expected
