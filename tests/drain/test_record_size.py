"""The stored record of the largest drains fits in etcd."""

import json
import uuid
from types import SimpleNamespace

import pytest

from app.common.clock import Clock
from app.common.times import utcnow
from app.drain.models import (
    MAX_DELETION_BYTES,
    MAX_NODES,
    MAX_TAKEOVER_BYTES,
    MAX_TIMED_NODES,
    Blocker,
    Drain,
    DrainRequest,
    NodeBlocked,
    NodeProgress,
    NodesFailed,
    SavedAutoscaler,
    Surge,
)
from app.drain.node import volumes
from app.drain.report import NodeReport
from app.drain.surge.node_surges import MOST_AT_ONCE
from app.drain.surge.scaling import MOST_FIELD_MANAGERS
from app.kube.managed_fields import FieldManager
from app.operations.models import Progress
from app.operations.run import Run

ETCD_LIMIT = 1536 * 1024


def long_name(number):
    return f"{number:a>253}"


def fullest_drain(node_count):
    names, uid, namespace = list(map(long_name, range(node_count))), str(uuid.uuid4()), "n" * 63
    request = DrainRequest.model_validate(
        {"nodes": names, "reason": "r" * 512, "podSelector": ",".join(["a"] * 2048)}
    )
    nodes = [NodeProgress(name=name, uid=uid, started_at=utcnow()) for name in names]
    drain = Drain(id="drain-1", requested_by="u" * 253, request=request, nodes=nodes)
    run = Run(drain, uid, store=SimpleNamespace(noun="drain"), client=None, events=None)
    by_node, pod = {}, f"{namespace}/{long_name(0)}"
    for number, node in enumerate(nodes):
        blocker = Blocker(
            node=node.name,
            pod=pod,
            reason="MultipleDisruptionBudgets",
            objects=[f"PodDisruptionBudget {pod}"] * 10,
            waiting_helps=False,
            message="<é" * 300,
        )
        NodeReport(run, node, by_node, Clock()).set_blockers([blocker])
        node.progress = Progress(total=250, done=249)
        run.warn(f"{number} {pod * 3}")
        volumes.remember(drain, node, set(map(long_name, range(25))))
        cause = NodeBlocked(blocker)
        node.state, node.error = "failed", cause.problem.type
        drain.note_end_of_turn(node, utcnow())
    drain.deleted_at_deadline = [pod] * (MAX_DELETION_BYTES // len(pod))
    drain.error = NodesFailed(names, cause).problem
    autoscaler = SavedAutoscaler(
        name=names[0],
        uid=uid,
        min_replicas=1000,
        max_replicas=1000,
        raised_at=utcnow(),
        raised_revision=10**12,
    )
    counts = {"generation": 10**6, "replicas": 1000, "surged_to": 1001}
    surge = Surge(node=names[0], namespace=namespace, name=names[0], uid=uid, autoscaler=autoscaler, **counts)
    owner = FieldManager(
        manager="m" * 128,
        operation="Update",
        api_version="autoscaling/v2",
        fields=["minReplicas", "maxReplicas"],
    )
    with_owners = surge.model_copy(update={"field_managers": [owner] * MOST_FIELD_MANAGERS})
    drain.surges = [with_owners, *[surge] * (MOST_AT_ONCE - 1)]
    return drain


@pytest.mark.parametrize(
    ("node_count", "share_of_limit"), [(MAX_TIMED_NODES, 0.6), (500, 0.6), (MAX_NODES, 0.85)]
)
def test_the_longest_names_and_full_lists_fit(node_count, share_of_limit):
    drain = fullest_drain(node_count)
    record = drain.model_dump(mode="json", exclude_defaults=True)  # as the store writes it
    stored = json.dumps(record, separators=(",", ":")).replace("<", "\\u003c")
    assert len(stored) < ETCD_LIMIT * share_of_limit
    assert ETCD_LIMIT * share_of_limit + 2 * MAX_TAKEOVER_BYTES < ETCD_LIMIT  # takeovers can overlap
    assert drain.blockers and len(drain.blockers) + drain.blockers_omitted == node_count
    assert all(node.volumes for node in drain.nodes)
