"""The statuses that a kubelet would report."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from app.sandbox.manifests import Object, timestamp


def running(images: Mapping[str, str], *, ready: bool = True) -> Object:
    """`images` maps each container's name to its image."""
    now = timestamp()
    reason = None if ready else "ContainersNotReady"
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": _conditions(now, not_ready_because=reason),
        "containerStatuses": _containers(images, {"running": {"startedAt": now}}, ready=ready, started=True),
    }


def finished(images: Mapping[str, str], phase: str, at: datetime) -> Object:
    began, ended = timestamp(at - timedelta(seconds=1)), timestamp(at)
    code, reason = (0, "Completed") if phase == "Succeeded" else (1, "Error")
    state = {"terminated": {"exitCode": code, "reason": reason, "startedAt": began, "finishedAt": ended}}
    return {
        "phase": phase,
        "startTime": began,
        "conditions": _conditions(ended, not_ready_because="PodFailed" if code else "PodCompleted"),
        "containerStatuses": _containers(images, state, ready=False, started=False),
    }


def _conditions(since: str, not_ready_because: str | None) -> list[Object]:
    met = {"status": "True", "lastTransitionTime": since}
    readiness = met | {"status": "False", "reason": not_ready_because} if not_ready_because else met
    return [
        *({"type": name, **met} for name in ("PodScheduled", "PodReadyToStartContainers", "Initialized")),
        *({"type": name, **readiness} for name in ("ContainersReady", "Ready")),
    ]


def _containers(images: Mapping[str, str], state: Object, *, ready: bool, started: bool) -> list[Object]:
    common = {"state": state, "ready": ready, "started": started, "restartCount": 0}
    return [{"name": name, "image": image, "imageID": image, **common} for name, image in images.items()]
