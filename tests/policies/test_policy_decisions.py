"""What needs no cluster: the schema, reading a spec, and the view of one namespace."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from app.cache import live
from app.cache.confined import ConfinedStore
from app.cache.kinds import kind_of
from app.cache.store import Store
from app.cleanup.policies.crd import spec_schema
from app.cleanup.policies.models import CHOOSE_NAMESPACES, CLUSTER_POLICIES, KINDS, POLICIES, Refusal
from app.cleanup.rule import KubeRule
from app.cleanup.rules import RULES
from app.kube.resources import CONFIG_MAPS
from app.operations.expiry import MOST_RECORDS_OF_A_TEAM, beyond_their_share
from app.operations.store import Summary
from tests.support.policies import TTL


def objects_in(schema):
    if schema.get("type") == "object":
        yield schema
    for inner in (*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])):
        yield from objects_in(inner)


def test_crds_have_every_field_of_every_rule_and_prune_none():
    rules = {name: rule for name, rule in RULES.items() if issubclass(rule, KubeRule)}
    wide, narrow = (spec_schema(each)["properties"]["rule"] for each in (CLUSTER_POLICIES, POLICIES))

    assert wide["properties"]["type"]["enum"] == list(rules)
    assert set(wide["properties"]) == {
        field.alias for rule in rules.values() for field in rule.model_fields.values()
    }
    assert not set(CHOOSE_NAMESPACES) & set(narrow["properties"])
    for schema in (*objects_in(wide), *objects_in(narrow)):
        assert schema["x-kubernetes-preserve-unknown-fields"]
        assert all(field["nullable"] for field in schema.get("properties", {}).values())


def parsed(**spec):
    metadata = {"name": "p", "namespace": "ci", "resourceVersion": "1"}
    body = {"metadata": metadata, "spec": {"serviceAccountName": "janitor", "rule": TTL, **spec}}
    return live.record_from(KINDS[POLICIES], json.dumps(body).encode()).parse()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            {"rule": TTL | {"selectr": "a"}},
            "spec.rule.selectr: unknown key; the nearest valid one is 'selector'",
        ),
        ({"rule": TTL | {"selector": None}}, "spec.rule.selector: it has no value"),
        ({"rule": TTL | {"namespaces": ["*"]}}, "spec.rule.namespaces: a ReaperPolicy works only in its own"),
        ({"rule": TTL | {"namespaceSelector": "a"}}, "spec.rule.namespaceSelector"),
        ({"rule": {"type": "terminatedNodes"}}, "spec.rule.type: a ReaperPolicy takes one of"),
        ({"rule": {"type": "unregisteredApps", "selector": "a"}}, "spec.rule.type"),
        ({"rule": {"type": ["ttl"]}}, "there is no rule of type"),
        ({"rule": "ttl"}, "spec.rule"),
        ({"serviceAccountNamespace": "kube-system"}, "spec.serviceAccountNamespace: unknown key"),
        ({"armed": "false"}, "spec.armed"),
        ({"every": "1ms"}, "spec.every: it must be at least 10s"),
    ],
)
def test_mistake_that_no_admission_policy_caught_is_never_run(spec, message):
    refusal = parsed(**spec)
    assert isinstance(refusal, Refusal) and message in refusal.message


def test_policy_is_unarmed_and_in_its_own_namespace():
    assert not parsed().armed and parsed().rule.namespaces == ["ci"]


def test_confined_store_shows_and_wakes_for_only_its_namespace():
    whole = Store(kind_of(CONFIG_MAPS), 60)
    confined, heard = ConfinedStore(whole, "ci"), []
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "owner", "uid": "owner"}
    with confined.subscribed(lambda old, new: heard.append((old or new).namespace)):
        for namespace in ("ci", "other"):
            metadata = {"name": "a", "namespace": namespace, "uid": namespace, "resourceVersion": "1"}
            body = json.dumps({"metadata": metadata | {"ownerReferences": [owner]}}).encode()
            whole.put(live.record_from(whole.kind, body))
        assert list(confined) == list(confined.indexed("owner", "owner")) == [whole.get("ci", "a")]
        with pytest.raises(LookupError):
            confined.get("other", "a")
        whole.remove("other", "a")
    whole.remove("ci", "a")

    assert heard == ["ci"]


def test_teams_oldest_records_go_first_and_push_out_nobody_elses():
    start, count = datetime(2030, 1, 1, tzinfo=UTC), MOST_RECORDS_OF_A_TEAM + 2
    summaries = [
        Summary(start, f"{team}-{n}", "succeeded", start + timedelta(hours=n), team=team)
        for team, many in (("busy", count), ("quiet", 1), (None, count))
        for n in range(many)
    ]
    assert beyond_their_share(summaries) == ["busy-0", "busy-1"]
