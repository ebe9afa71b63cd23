"""An action's Job. It is made suspended and let run only once its UID is stored, so it can never be made twice."""

import contextlib
import copy
import math
from datetime import datetime
from typing import Any

from app.cache import kinds, live
from app.cache.records.jobs import Job
from app.cache.records.keep import KEEP
from app.drain.forecast.waits import DO_NOT_DISRUPT, SAFE_TO_EVICT
from app.kube.client import KubeClient
from app.kube.errors import Conflict, ObjectMissing
from app.kube.resources import GROUP, JOBS, manifest
from app.maintenance.actions.models import ActionProgress
from app.maintenance.config import JobAction

ACTION_LABEL = f"{GROUP}/action"
_KEPT_FOR = 86400  # seconds that a failed Job stays for its log


def watched_kind(namespace: str) -> kinds.Kind[Job]:
    return kinds.Kind(JOBS, kinds.JOBS.wire, namespace=namespace, label_selector=ACTION_LABEL)


def job_manifest(
    action: JobAction, progress: ActionProgress, node: str, maintenance: str, now: datetime
) -> dict[str, Any]:
    pod = copy.deepcopy(action.spec)
    pod |= {"nodeName": node, "restartPolicy": "Never"}
    # Every taint: a node in maintenance is cordoned, and may be faulty or unreachable as well.
    pod["tolerations"] = [*pod.get("tolerations", []), {"operator": "Exists"}]
    told = {"NODE_NAME": node, "NODE_BOOT_ID": progress.boot_id, "MAINTENANCE_ID": maintenance}
    for container in (*pod.get("initContainers", []), *pod["containers"]):
        own = container.get("env", [])
        names = [variable.get("name") for variable in own]
        container["env"] = [{"name": k, "value": v} for k, v in told.items() if k not in names] + own
    labels = {ACTION_LABEL: progress.name}
    # An autoscaler would take a drained node for an idle one, and remove it in mid-action.
    marks = {SAFE_TO_EVICT: "false", DO_NOT_DISRUPT: "true"}
    metadata = {"labels": action.metadata.labels | labels, "annotations": marks | action.metadata.annotations}
    job = manifest(
        JOBS,
        progress.id,
        spec={
            "suspend": True,
            "backoffLimit": 0,
            "activeDeadlineSeconds": max(1, math.ceil((progress.deadline - now).total_seconds())),
            "ttlSecondsAfterFinished": _KEPT_FOR,
            "template": {"metadata": metadata, "spec": pod},
        },
    )
    # The mark keeps our own reapers from removing the result before it is read.
    notes = {f"{GROUP}/maintenance": maintenance, f"{GROUP}/node": node, KEEP: "true"}
    job["metadata"] |= {"labels": labels, "annotations": notes}
    return job


class ActionJob:
    def __init__(self, client: KubeClient, progress: ActionProgress, namespace: str) -> None:
        self._client = client
        self._progress = progress
        self._namespace = namespace
        self._path = JOBS.path(namespace, progress.id)
        self.name = f"{namespace}/{progress.id}"

    async def read(self) -> Job | None:
        job = await live.read_one(self._client, kinds.JOBS, self._namespace, self._progress.id)
        return job if job and self._progress.job_uid in (None, job.uid) else None

    async def create(self, body: dict[str, Any]) -> Job:
        # Strict, because the API server would otherwise drop a misspelt field and run the rest.
        path = f"{JOBS.collection(self._namespace)}?fieldValidation=Strict"
        return live.record_from(kinds.JOBS, await self._client.create(path, body))

    async def let_run(self, job: Job) -> None:
        await self._client.patch(self._path, {"metadata": {"uid": job.uid}, "spec": {"suspend": False}})

    async def delete(self, job: Job) -> None:
        with contextlib.suppress(ObjectMissing, Conflict):
            await self._client.delete(self._path, job.uid)


def has_run(job: Job) -> bool:
    """Letting it run is the first change to its spec. One that somebody suspended again is not resumed."""
    return job.generation > 1
