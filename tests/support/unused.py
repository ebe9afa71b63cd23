"""Scenes for the rule `unused`."""

from app.sandbox import manifests
from tests.support.cleanups import outcomes, preview

SIZE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def unused_rule(cluster, **fields):
    scope = {"namespaces": [cluster.namespace], "kinds": ["configmaps", "secrets", "pvc"]}
    return {"type": "unused", "minAge": 0, **scope, **fields}


def secret(name, **fields):
    return manifests.manifest("v1", "Secret", name, **fields)


def claim(name, spec=None, **metadata):
    return manifests.manifest("v1", "PersistentVolumeClaim", name, spec=SIZE | (spec or {}), **metadata)


def mounting(*config_maps):
    return {"volumes": [{"name": name, "configMap": {"name": name}} for name in config_maps]}


async def found_by(api, rule):
    """The names that a preview would delete."""
    previewed = await preview(api, rule)
    assert previewed["state"] == "succeeded", previewed
    return {name for name, outcome in (await outcomes(api, previewed)).items() if outcome == "wouldDelete"}
