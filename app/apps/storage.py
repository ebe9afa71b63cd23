"""Volume types, and the storage classes that the configuration asks for."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence

import structlog

from app.apps.config import StorageClassConfig
from app.apps.models import VolumeType
from app.cache.records.storage import StorageClass
from app.cache.store import Store
from app.kube.client import KubeClient, until_done
from app.kube.errors import Conflict, KubeError
from app.kube.resources import STORAGE_CLASSES, manifest

log = structlog.get_logger()

_DEFAULT_MARKS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)


def volume_type(record: StorageClass) -> VolumeType:
    return VolumeType(
        name=record.name,
        provisioner=record.provisioner,
        reclaim_policy=record.reclaim_policy,
        binding_mode=record.binding_mode,
        allow_expansion=record.expandable,
        default=any(record.annotations.get(mark) == "true" for mark in _DEFAULT_MARKS),
    )


async def ensure_storage_classes(
    wanted: Sequence[StorageClassConfig], store: Store[StorageClass], client: KubeClient
) -> None:
    async def create(config: StorageClassConfig) -> None:
        with contextlib.suppress(Conflict):
            body = manifest(STORAGE_CLASSES, config.name, **config.model_dump(exclude={"name"}))
            await client.create(STORAGE_CLASSES.collection(), body)
            log.info("created", kind=STORAGE_CLASSES.kind, name=config.name)

    def report(error: KubeError) -> None:
        log.warning("could not create a class", why=str(error))

    await store.until(lambda: store.fresh)
    missing = [config for config in wanted if store.get("", config.name) is None]
    await asyncio.gather(*(until_done(functools.partial(create, config), report) for config in missing))
    await asyncio.Future()  # a duty that ends is started again, and this one is for the start only
