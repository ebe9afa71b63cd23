"""Cached records, as callers see them."""

from app.apps.models import ClaimView, ContainerView, PodView
from app.cache.records.pods import Container, ContainerStatus, Pod
from app.cache.records.storage import Claim


def pod_view(pod: Pod, app_id: str | None, version_label: str) -> PodView:
    statuses = {status.name: status for status in pod.statuses}
    return PodView(
        name=pod.name,
        uid=pod.uid,
        app=app_id,
        version=pod.labels.get(version_label),
        node=pod.node or None,
        ip=pod.ip or None,
        phase=pod.phase,
        ready=pod.ready,
        terminating=pod.terminating,
        created_at=pod.created_at,
        containers=[
            _container_view(each, statuses.get(each.name, ContainerStatus(""))) for each in pod.containers
        ],
    )


def _container_view(container: Container, status: ContainerStatus) -> ContainerView:
    cause = status.state.waiting or status.state.terminated
    return ContainerView(
        name=container.name,
        image=container.image,
        ready=status.ready,
        restarts=status.restart_count,
        reason=cause.reason if cause else None,
    )


def claim_view(claim: Claim) -> ClaimView:
    return ClaimView(
        name=claim.name,
        uid=claim.uid,
        phase=claim.phase,
        storage_class=claim.storage_class or None,
        volume=claim.volume or None,
        access_modes=list(claim.access_modes),
        requested_bytes=claim.requested,
        capacity_bytes=claim.capacity,
    )
