"""Extreme values in every decoded field, through every route, rule and metric.

They are injected into the service's watches, because the API server would refuse many that another version or
an aggregated server might store. `test_odd_objects.py` has those that it really stores.
"""

import asyncio
import functools
import json
import random

from structlog.processors import format_exc_info
from structlog.testing import capture_logs

from app.cache.records.pods import Pod
from app.cleanup.rule import KubeRule
from app.cleanup.rules import RULES as ALL_RULES
from app.sandbox import manifests
from tests.cache.odd_scene import RULES, scene
from tests.support import cleanups, odd_values
from tests.support.waiting import patiently

# Every change is tried whatever this is. More scenes put more of them in objects that others refer to.
SCENES = 30
NOT_INJECTED = {
    "apiservices",
    "customresourcedefinitions",
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
}


def odd_scenes(stores, namespace, own_namespace, version):
    """Deal each kind's changes out over the scenes, and return the watch events by plural."""
    chance, events = random.Random(1), {}
    scenes = [scene(f"s{number}", namespace, own_namespace) for number in range(SCENES)]
    for plural, samples in scenes[0].items():
        wires = dict.fromkeys(store.kind.wire for store in stores if store.kind.resource.plural == plural)
        for position, sample in enumerate(samples):
            changes = [each for wire in wires for each in odd_values.changes(wire, sample, chance)]
            # More changes than scenes make more objects. The first of each scene is the one that others refer to.
            for number in range(max(len(changes), SCENES) if changes else 0):
                obj = scenes[number % SCENES][plural][position]
                obj = odd_values.changed(obj, *changes[number]) if number < len(changes) else obj
                suffix = f"-{number}" if number >= SCENES else ""
                metadata = obj["metadata"] | {key: obj["metadata"][key] + suffix for key in ("name", "uid")}
                event = {
                    "type": "ADDED",
                    "object": obj | {"metadata": metadata | {"resourceVersion": version}},
                }
                events.setdefault(plural, []).append(event)
    return events


def is_a_check_of_the_cache(request):
    """The history and the rule `unused` list metadata too."""
    is_of_another = "labelSelector" in request.query or request.path.rpartition("/")[2] in NOT_INJECTED
    return "MetadataList" in request.headers.get("Accept", "") and not is_of_another


async def test_no_extreme_value_stops_a_route_a_rule_or_a_metric(cluster, proxy, serve):
    assert {rule["type"] for rule in RULES} == {
        n for n, rule in ALL_RULES.items() if issubclass(rule, KubeRule)
    }
    for kind, namespaced in (("Composition", True), ("Synthesizer", False)):
        await cluster.run(manifests.crd("eno.azure.io", kind, namespaced=namespaced))
    scope = {"namespaces": [cluster.namespace], "maxDeletions": 10_000}
    rules = [rule | scope for rule in RULES]
    reapers = [{"name": rule["type"].lower(), "every": "1h", "rule": rule} for rule in rules]
    # Neither the Lease nor a watch may end while the test keeps the event loop busy.
    patient = {"lease_duration": "5m", "watch_silence": "20m"}
    api = await serve(kubeconfig=proxy.kubeconfig, config={"reapers": reapers}, **patient)
    for rule in rules:
        await cleanups.preview(api, rule)
    stores = [store for group in api.service.services.cache.by_name().values() for store in group]
    version = (await cluster.create(manifests.config_map("latest")))["metadata"]["resourceVersion"]
    events = await asyncio.to_thread(odd_scenes, stores, cluster.namespace, api.namespace, version)
    # A check against a live list would rightly throw the injected objects out again.
    proxy.answer(403, watch=False, where=is_a_check_of_the_cache)

    with capture_logs([format_exc_info]) as logs:
        for plural, batch in events.items():
            await inject(proxy, plural, batch, [s for s in stores if s.kind.resource.plural == plural])
        unreadable = {record.uid: record for store in stores for record in store.unreadable}
        for record in (record for store in stores for record in store if not record.unreadable):
            unreadable.pop(record.uid, None)  # a store that reads only its metadata has no trouble with it
        faults = [
            *await faults_of_routes(api, cluster.namespace),
            *await faults_of_plans(api, unreadable),
            *await faults_of_rules(api, rules, unreadable),
        ]
        status = await patiently(api.get, "/v1/status")

    faults += {line.get("exception", line["event"])[-900:] for line in logs if line["log_level"] == "error"}
    faults += [store.staleness for store in stores if not store.fresh]
    assert not faults, "\n".join(fault[:900] for fault in faults[:15] + faults[15:][-25:])
    assert len(status.json()["unreadable"]) == 100 < len(unreadable)


async def inject(proxy, plural, events, stores):
    """In batches, as a real watch would bring them."""
    for start in range(0, len(events), 200):
        batch = events[start : start + 200]
        await proxy.inject("\n".join(map(json.dumps, batch)).encode(), path=f"/{plural}$")
        last = batch[-1]["object"]["metadata"]
        for store in stores:
            arrived = functools.partial(store.get, last.get("namespace", ""), last["name"])
            assert await store.until(arrived, 45), (plural, store.staleness)


async def faults_of_routes(api, tenant):
    faults = []
    for template, methods in (await api.get("/openapi.json")).json()["paths"].items():
        if "get" in methods and not template.endswith("events"):
            about_a_scene = template.startswith(("/v1/tenants", "/v1/nodes", "/v1/idle-leases"))
            names = [f"s{number}" for number in range(SCENES)] if about_a_scene else ["none"]
            for path in {template.format(tenant=tenant, id=name, name=name) for name in names}:
                answer = await patiently(api.get, path)
                if answer.status_code >= (500 if "{" in template else 300):
                    faults.append(f"{path}: {answer.text}")
    return faults


async def faults_of_plans(api, unreadable):
    faults, names = [], {record.full_name for record in unreadable.values() if isinstance(record, Pod)}
    for number in range(SCENES):
        options = {"force": True, "deleteEmptyDirData": True, "surge": bool(number % 2)}
        plan = await patiently(api.post, "/v1/drains/plan", json={"nodes": [f"s{number}"], **options})
        if plan.status_code != 200:
            faults.append(f"the plan for s{number}: {plan.text}")
            continue
        faults += [str(pod) for pod in plan.json()["pods"] if pod["pod"] in names and pod["action"] != "skip"]
    return faults


async def faults_of_rules(api, rules, unreadable):
    faults = []
    for rule in rules:
        preview = await cleanups.preview(api, rule)
        listed = await patiently(api.get, f"/v1/cleanups/{preview['id']}/items", params={"limit": 10_000})
        items = listed.json().get("items", [])
        if preview["state"] != "succeeded" or not items:
            faults.append(
                f"{rule['type']} failed or listed nothing: {preview['error']} {preview['warnings']}"
            )
        wrong = (item for item in items if item["uid"] in unreadable and item["outcome"] != "kept")
        faults += [f"{rule['type']}: {item}" for item in wrong]
    return faults
