import json
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from app.cache.graph import OwnerGraph
from app.cache.records.pods import WirePod
from app.cleanup.rules.eno_synthesis import NAME, NAMESPACE, UUID, EnoSynthesis
from app.cleanup.verdicts import LookAgain
from app.cleanup.view import View
from app.sandbox import manifests
from tests.support.cleanups import items, names, preview, reaper_config, reaper_where

ENO = "eno.azure.io"
MANAGER = "app.kubernetes.io/managed-by"
HOLD = ["example.com/hold"]


def ago(seconds):
    return manifests.timestamp(datetime.now(UTC) - timedelta(seconds=seconds))


def eno_pod(name, namespace, *, without=None, **options):
    labels = {MANAGER: "eno", NAME: name, NAMESPACE: namespace, UUID: "mine"}
    labels.pop(without, None)
    spec = {"containers": [{"name": "executor", "image": "synth:1"}], "terminationGracePeriodSeconds": 0}
    return manifests.pod(name, node="elsewhere", manual=True, labels=labels, spec=spec, **options)


async def in_flight(cluster, name, namespace):
    """A Synthesizer, a Composition and a running pod that has restarted twice."""
    synthesizer = await cluster.create(
        manifests.manifest(f"{ENO}/v1", "Synthesizer", cluster.unique(name), spec={"image": "synth:1"})
    )
    composition = await cluster.create(
        manifests.manifest(
            f"{ENO}/v1",
            "Composition",
            name,
            namespace=namespace,
            finalizers=HOLD if name == "composition-terminating" else None,
            spec={"synthesizer": {"name": synthesizer["metadata"]["name"]}},
        )
    )
    await cluster.patch_status(composition, {"inFlightSynthesis": {"uuid": "mine", "initialized": ago(600)}})
    pod = await cluster.set_pod_ready(await cluster.create(eno_pod(name, namespace)), True)
    statuses = [status | {"restartCount": 2} for status in pod["status"]["containerStatuses"]]
    return synthesizer, composition, await cluster.patch_status(pod, {"containerStatuses": statuses})


@pytest.fixture
async def rule(cluster):
    await cluster.run(manifests.crd(ENO, "Composition"))
    await cluster.run(manifests.crd(ENO, "Synthesizer", namespaced=False))
    return {"type": "enoSynthesis", "namespaces": [cluster.namespace]}


async def test_each_change_wakes_the_reaper_which_audits_its_verdict(
    cluster, serve, rule, capsys, eventually
):
    def status(**fields):
        return lambda _, composition: cluster.patch_status(composition, fields)

    async def end_namespace(_, composition):
        # Its controller waits five seconds before it deletes the Composition.
        await cluster.delete(manifests.namespace(composition["metadata"]["namespace"]))

    done = {"uuid": "mine", "initialized": ago(600)}
    changes = {
        "composition-gone": ("CompositionDeleted", lambda _, composition: cluster.delete(composition)),
        "composition-terminating": ("CompositionDeleted", lambda _, composition: cluster.delete(composition)),
        "namespace-terminating": ("NamespaceTerminating", end_namespace),
        "synthesizer-gone": ("SynthesizerDeleted", lambda synthesizer, _: cluster.delete(synthesizer)),
        "image": (
            "ImageChanged",
            lambda synthesizer, _: cluster.patch(synthesizer, {"spec": {"image": "synth:2"}}),
        ),
        "canceled": ("Timeout", status(inFlightSynthesis={"canceled": ago(0), "uuid": "other"})),
        "superseded": ("Superseded", status(inFlightSynthesis={"uuid": "other"}, currentSynthesis=done)),
        "success": ("Success", status(inFlightSynthesis=None, currentSynthesis=done)),
        "orphaned": ("Orphaned", status(inFlightSynthesis=None, currentSynthesis={"uuid": "other"})),
    }
    home = await cluster.add_namespace()
    homes = {"namespace-terminating": await cluster.add_namespace()}
    scenes = {name: await in_flight(cluster, name, homes.get(name, home)) for name in [*changes, "in-flight"]}
    await cluster.patch_status(scenes["in-flight"][1], {"currentSynthesis": done})
    # None of these has a Composition, so only the first rows of the table spare them.
    for number, label in enumerate((MANAGER, NAME, NAMESPACE, UUID)):
        await cluster.create(eno_pod(f"unlabelled-{number}", home, without=label))
    await cluster.delete(await cluster.create(eno_pod("terminating", home, finalizers=HOLD)))
    everyone = await names(cluster, "Pod")
    api = await serve(config=reaper_config(rule, every="1h"))
    reaper = await reaper_where(api, lambda reaper: reaper["lastSuccessAt"])
    assert not reaper["candidates"] and await names(cluster, "Pod") == everyone

    for name, (_, change) in changes.items():
        await change(*scenes[name][:2])
        await cluster.wait_gone(scenes[name][2])

    await reaper_where(api, lambda reaper: reaper["totals"]["deleted"] == len(changes))
    assert await names(cluster, "Pod") == everyone - set(changes)
    lines = [json.loads(x) for x in capsys.readouterr().out.splitlines() if x.startswith('{"event":"audit"')]
    audit = {line["name"]: line for line in lines}
    assert {name: line["reason"] for name, line in audit.items()} == {n: c[0] for n, c in changes.items()}
    assert all(line["restarts"] == 2 and line["podAgeSeconds"] >= 1 for line in lines)
    assert audit["success"]["synthesisAgeSeconds"] >= 600 > audit["success"]["podAgeSeconds"]
    assert audit["composition-gone"]["synthesisAgeSeconds"] is None


async def test_creation_timeout_comes_first_and_images_need_not_be_compared(cluster, serve, rule):
    synthesizer, _, _ = await in_flight(cluster, "rewritten", cluster.namespace)
    await cluster.patch(synthesizer, {"spec": {"image": "synth:2"}})
    _, composition, _ = await in_flight(cluster, "nameless", cluster.namespace)
    await cluster.patch(composition, {"spec": {"synthesizer": None}})
    api = await serve(config=reaper_config(rule | {"compareImages": False}, every="1h", armed=False))
    patient = rule | {"creationTimeout": "1h"}
    pod = await cluster.create(eno_pod("silent", cluster.namespace))
    condition = {"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(0)}
    await cluster.patch_status(pod, {"conditions": [condition]})

    def verdicts(found):
        return {item["name"]: (item["outcome"], item["reason"]) for item in found}

    expected = {"silent": ("wouldDelete", "ContainerCreationTimeout"), "nameless": ("kept", "Unknown")}
    await reaper_where(api, lambda reaper: verdicts(reaper["candidates"]) == expected)
    assert verdicts((await items(api, await preview(api, patient))).values()) == expected | {
        "silent": ("pending", "ContainerCreationTimeout"),
        "rewritten": ("wouldDelete", "ImageChanged"),
    }


def test_pod_under_a_second_old_is_looked_at_again():
    born = datetime(2030, 1, 1, tzinfo=UTC)
    pod = eno_pod("young", "ci")
    pod["metadata"] |= {"resourceVersion": "1", "creationTimestamp": manifests.timestamp(born)}
    record = msgspec.json.decode(json.dumps(pod), type=WirePod).compact()
    rule = EnoSynthesis.model_validate({"type": "enoSynthesis", "namespaces": ["ci"]})

    assert rule.judge(record, View({}, OwnerGraph([]), str), born + timedelta(seconds=0.9)) == LookAgain(
        born + timedelta(seconds=1)
    )
