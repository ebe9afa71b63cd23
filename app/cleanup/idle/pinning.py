"""From a caller's request to a lease's spec: kinds resolved, rights checked and UIDs pinned."""

from collections.abc import Sequence

from app.cache import live
from app.cache.kinds import kind_of
from app.cache.store import Store
from app.cleanup.idle.models import SCALABLE, BeingReaped, IdleLeaseRequest, ObjectReference
from app.cleanup.idle.records import IdleLease, IdleLeaseSpec, Pinned
from app.cleanup.view import resolve, resolve_target
from app.common.problems import Invalid, NotFound
from app.kube.client import KubeClient
from app.kube.discovery import Discovery, UnknownKind
from app.kube.resources import NAMESPACES
from app.kube.reviews import Authorize, Right


async def pin(
    request: IdleLeaseRequest, user: str, authorize: Authorize, client: KubeClient, discovery: Discovery
) -> IdleLeaseSpec:
    places = [await _place(reference, discovery, target=True) for reference in request.objects]
    environment = await _place(request.environment, discovery, target=False) if request.environment else None
    if request.action == "scale" and not any(place.resource in SCALABLE for place in places):
        raise Invalid("The action scale needs a Deployment, StatefulSet or ReplicaSet among the objects.")
    rights = _rights_over(places, request.action)
    if environment:  # the warning tells whether it exists
        rights.append(_right("get", environment))
    await authorize(rights)
    return IdleLeaseSpec(
        tuple([await _with_uid(place, client) for place in dict.fromkeys(places)]),
        request.idle_after,
        request.action,
        request.min_replicas,
        request.exempt,
        user,
        request.address,
        environment,
    )


async def require_alive(pinned: Pinned, client: KubeClient) -> None:
    found = await live.read_one(client, kind_of(pinned.resource), pinned.namespace, pinned.name)
    if found is None or found.uid != pinned.uid or found.terminating:
        raise BeingReaped(f"The {pinned.resource.kind} {pinned.name} was deleted while its lease was stored.")


def rights_to_remove(lease: IdleLease, user: str, leases: Store[IdleLease]) -> list[Right]:
    """A lease that is exempt or in use shields its objects from other leases, which could then reap them."""
    if lease.unreadable:  # it could be about anything
        return [Right("delete", "*", "*")]
    if lease.spec.registered_by == user:
        return []
    sharing = (other for pinned in lease.spec.objects for other in leases.indexed("object", pinned.uid))
    actions = {lease.spec.action, *(other.spec.action for other in sharing)}
    return _rights_over(lease.spec.objects, "delete" if lease.spec.exempt or "delete" in actions else "scale")


def _rights_over(places: Sequence[Pinned], action: str) -> list[Right]:
    if action == "delete":
        return [_right("delete", place) for place in places]
    return [_right("patch", p, "scale") if p.resource in SCALABLE else _right("get", p) for p in places]


def _right(verb: str, place: Pinned, subresource: str = "") -> Right:
    namespace = place.name if place.resource == NAMESPACES else place.namespace
    return Right(verb, place.resource.group, place.resource.plural, subresource, namespace, place.name)


async def _place(reference: ObjectReference, discovery: Discovery, *, target: bool) -> Pinned:
    try:
        resource = (await (resolve_target if target else resolve)(reference.kind, discovery)).resource
    except UnknownKind as error:
        raise Invalid(f"{reference.kind} {reference.name}: {error}.") from error
    if resource.namespaced and reference.namespace is None:
        raise Invalid(f"{reference.kind} {reference.name}: this kind needs a namespace.")
    return Pinned(resource, (reference.namespace or "") if resource.namespaced else "", reference.name)


async def _with_uid(place: Pinned, client: KubeClient) -> Pinned:
    what = f"{place.resource.kind} {place.name} in {place.namespace or 'the cluster'}"
    found = await live.read_one(client, kind_of(place.resource), place.namespace, place.name)
    if found is None:
        raise NotFound(f"There is no {what}.")
    if found.terminating:
        raise BeingReaped(f"The {what} is already being deleted.")
    return Pinned(place.resource, place.namespace, place.name, found.uid)
