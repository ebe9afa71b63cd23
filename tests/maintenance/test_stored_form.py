"""The stored form of a maintenance, without a cluster."""

from datetime import UTC, datetime
from typing import get_args

import msgspec

from app.drain.models import MAX_NODES
from app.maintenance import status
from app.maintenance.actions.models import ActionProgress
from app.maintenance.crd import crd
from app.maintenance.models import Maintenance, MaintenanceNode, MaintenanceRequest, NodeState
from app.maintenance.store import spec_of
from app.operations.models import MAX_WARNINGS
from app.operations.stored import status_of

NOW = datetime(2027, 1, 1, 0, 0, 0, 1, UTC)
SCHEMA = crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]


def test_the_largest_status_fits_and_keeps_all_but_its_explanations():
    uid, text = "u" * 36, "é" * 3000
    action = ActionProgress(
        name="a" * 63,
        id="i" * 63,
        until="rebooted",
        began_at=NOW,
        deadline=NOW,
        node_uid=uid,
        boot_id=uid,
        job_namespace="n" * 63,
        job_uid=uid,
        started=True,
        outcome="succeeded",
        message=text,
    )
    times = dict.fromkeys(("started_at", "returning_since", "finished_at"), NOW)
    entry = {"uid": uid, "message": text, "group": "g" * 63, "drain": "d" * 63, "action": action, **times}
    states = get_args(NodeState)
    nodes = [
        MaintenanceNode(
            name=str(n).zfill(status.MOST_NAME_BYTES // MAX_NODES),
            state=states[n % len(states)],
            attempt=99,
            was_cordoned=True,
            **entry,
        )
        for n in range(MAX_NODES)
    ]
    request = MaintenanceRequest.model_validate({"nodes": [node.name for node in nodes]})
    whole = Maintenance(
        id="a", requested_by="a", request=request, nodes=nodes, warnings=[text] * MAX_WARNINGS
    )

    room = status.MOST_BYTES - len(msgspec.json.encode(spec_of(request))) - 20_000  # selectors and conditions
    fitted = status.fitted(status_of(whole), room)
    assert len(msgspec.json.encode(fitted)) <= room
    read = Maintenance.model_validate(fitted | {"id": "a", "requestedBy": "a", "request": request})
    cut = {"message": True, "action": {"message"}}
    for before, after in zip(nodes, read.nodes, strict=True):
        assert after.model_dump(exclude=cut) == before.model_dump(exclude=cut)

    small = status_of(whole.model_copy(update={"nodes": nodes[:3], "warnings": []}))
    assert status.fitted(small) == small


def test_a_fraction_of_a_second_is_stored_as_text_and_read_back():
    request = MaintenanceRequest.model_validate(
        {
            "nodes": ["a"],
            "returnTimeout": 1.25,
            "drain": {"timeout": "500ms", "giveUpAfter": 1e-237, "deadline": 9},
        }
    )
    spec = spec_of(request)
    assert (spec["returnTimeout"], spec["drain"]["timeout"], spec["drain"]["deadline"]) == ("1.25", "0.5", 9)
    assert MaintenanceRequest.model_validate(spec) == request


def test_every_field_of_the_spec_is_described():
    def undescribed(schema, path):
        yield from () if schema.get("description") else [path]
        for name, each in schema.get("items", schema).get("properties", {}).items():
            yield from undescribed(each, f"{path}.{name}")

    assert list(undescribed(SCHEMA["spec"], "spec")) == []


def test_the_leader_carries_over_whatever_other_replicas_write():
    aliases = {Maintenance.model_fields[name].alias for name in Maintenance.INTENT - {"request"}}
    assert set(status.NOT_THE_LEADERS) == aliases | {"installation"} <= set(SCHEMA["status"]["properties"])
