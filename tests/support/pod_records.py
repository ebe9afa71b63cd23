"""Cached records for tests of pure decisions."""

from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from app.cache import kinds, live
from app.cache.records.base import Owner
from app.sandbox import manifests

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PAST, FUTURE = NOW - timedelta(seconds=60), NOW + timedelta(seconds=60)
BARE, SCRATCH = {"owners": ()}, {"has_empty_dir": True}


def record(kind, obj, **fields):
    stored = {"namespace": "ns", "uid": "uid", "resourceVersion": "1", "creationTimestamp": PAST}
    obj["metadata"] |= stored
    return replace(live.record_from(kind, msgspec.json.encode(obj)), **fields)


def owned_by(kind, name="web", version="apps/v1"):
    return {"owners": (Owner(version, kind, name, "uid", controller=True),)}


def pod(**fields):
    usual = {"phase": "Running", "ready": True, **owned_by("ReplicaSet")}
    return record(kinds.PODS, manifests.pod("web", node="n", labels={"app": "web"}), **usual | fields)
