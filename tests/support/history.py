"""The history over a folder, with no cluster: real batches, fed by events that a test makes up."""

import base64

import msgspec

from app.cache.freed import NOTHING
from app.common.metrics import Metrics
from app.events.event import Actor, Events
from app.history.archive import Copy
from app.history.config import HistoryConfig
from app.history.models import Entry, Filter, SavedObject
from app.history.service import History
from app.history.stores.objects import ObjectStore
from app.kube.client import KubeClient
from app.kube.discovery import Discovery
from app.kube.resources import CONFIG_MAPS

WEEK = 7 * 86400


def key(number):
    return base64.b64encode(bytes([number]) * 32).decode()


def folder_store(folder):
    return ObjectStore(HistoryConfig.model_validate({"store": f"file://{folder}"}))


def replica(store, clock, /, **config):
    """Without `store` in the configuration, it keeps to the limits of the cluster store."""
    metrics = Metrics()
    client = KubeClient(None, metrics)
    return History(HistoryConfig.model_validate(config), store, client, Discovery(client), metrics, clock)


def report(history, name, namespace="shop", *, kind="ConfigMap", by="reaper:old", freed=NOTHING, **more):
    actor = Actor(Events(history.recorder), by, "ttl", more.get("operation"))
    fields = {"kind": kind, "namespace": namespace, "name": name, "uid": f"uid-{namespace}-{name}"}
    actor.report("delete", more.get("node", ""), freed, **fields, reason="Expired", outcome="deleted")


async def save(history, name, data, namespace="shop", *, undo_for=WEEK, share=None):
    uid, now = f"uid-{namespace}-{name}", history.clock.now()
    body = {"metadata": {"name": name, "namespace": namespace, "uid": uid}, "data": data}
    entry = Entry(
        time=now, kind="ConfigMap", namespace=namespace, name=name, uid=uid, rule="ttl", requested_by="x"
    )
    saved = msgspec.Raw(msgspec.json.encode(SavedObject(CONFIG_MAPS, body)))
    await history.recorder.save([Copy(entry, CONFIG_MAPS, undo_for, {uid: "1"}, [saved])], share)


async def delete(history, name, data, namespace="shop", **options):
    await save(history, name, data, namespace, **options)
    report(history, name, namespace)


async def found(history, **wanted):
    return [entry async for entry in history.find(Filter(**wanted))]


async def copies(history, **wanted):
    """By the entry's name: the saved manifests, or why they cannot be had."""
    return {
        entry.name: objects if isinstance(objects, str) else [each.body for each in objects]
        async for entry, objects in history.load(await found(history, **wanted))
    }
