"""Reading whole objects, which the cache does not hold, with as few requests as will do."""

import contextlib
import functools
import re
from collections.abc import AsyncGenerator, Collection
from typing import NamedTuple

import msgspec

from app.cache import live
from app.cache.decoding import decode, decode_record
from app.cache.kinds import Kind
from app.cache.records.base import Record, WireObject, WireSecret, is_cached_for_secrets
from app.cache.store import Store
from app.cleanup.expressions.evaluator import Lane
from app.cleanup.expressions.language import Program, jmespath_fields
from app.kube.client import KubeClient
from app.kube.errors import ObjectMissing
from app.kube.resources import SECRETS, Resource

_REQUEST = 20  # a request costs about as much as this many more objects in a list
_HIDDEN = "(?:data|immutable)"
_HIDDEN_FIELD = re.compile(
    rf"""\bobject *(?:\.\??|\[\??['"]){_HIDDEN}\b|['"]{_HIDDEN}['"] +in +object\b(?![.\[])"""
)
_ONE_ANNOTATION = re.compile(
    r"""annotations\s*(?:\[\??\s*|\.)['"]([^'"]+)['"]|['"]([^'"]+)['"]\s+in\s+object\.metadata\.annotations"""
)
_HAS_ANNOTATIONS = "has(object.metadata.annotations)"


class Body(NamedTuple):
    namespace: str
    name: str
    uid: str
    version: str
    json: bytes  # all that an expression may see


class _Metadata(msgspec.Struct, rename="camel"):
    resource_version: str
    name: str
    uid: str = ""
    namespace: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Whole(WireObject[Record], frozen=True):
    """A kind with this shape is not trimmed to its metadata."""


class _Secret(msgspec.Struct):
    type: str = ""


class _Event(msgspec.Struct):
    object: msgspec.Raw


def blind_spot(program: Program, resource: Resource) -> str | None:
    """What is hidden would look absent, and a test for that would match every Secret."""
    return _hidden_of_secrets(program) if resource == SECRETS else None


@functools.lru_cache(256)
def _hidden_of_secrets(program: Program) -> str | None:
    cel = f"{program.where} {program.age_from} {program.group_by}"
    fields = jmespath_fields(program.jmespath) if program.jmespath else set()
    if _HIDDEN_FIELD.search(cel) or fields & {"data", "immutable"}:
        return "an expression cannot see the data of a Secret, or whether it is immutable"
    text = f"{cel} {program.jmespath}"
    keys = ["".join(found) for found in _ONE_ANNOTATION.findall(text)]
    rest = _ONE_ANNOTATION.sub("", text).replace(_HAS_ANNOTATIONS, "") if keys else text
    if re.search(r"\bannotations\b", rest) or not all(map(is_cached_for_secrets, keys)):
        return "of a Secret's annotations, an expression can ask only for a marker, by its name"
    return None


def from_event(resource: Resource, event: bytes) -> Body:
    return _body(resource, bytes(decode(event, _Event).object))


async def read(
    client: KubeClient, store: Store[Record], wanted: Collection[Record], selector: str | None, lane: Lane
) -> AsyncGenerator[list[Body]]:
    """Others may come with them, and those that are gone do not come."""
    resource = store.kind.resource
    by_namespace: dict[str, list[Record]] = {}
    for record in wanted:
        by_namespace.setdefault(record.namespace, []).append(record)
    sizes = {namespace: len(store.in_namespace(namespace)) for namespace in by_namespace}
    cost = sum(min(_REQUEST * len(each), _REQUEST + sizes[name]) for name, each in by_namespace.items())
    if len(by_namespace) > 1 and cost > _REQUEST + len(store):
        by_namespace, sizes = {"": list(wanted)}, {"": len(store)}
    for namespace, records in by_namespace.items():
        if _REQUEST * len(records) > _REQUEST + sizes[namespace]:
            query = {"labelSelector": selector} if selector else {}
            pages = live.read_items(client, Kind(resource, _Whole), msgspec.Raw, namespace, query)
            async with lane.lists, contextlib.aclosing(pages):
                async for page, _, _ in pages:
                    yield [_body(resource, bytes(each)) for each in page]
            continue
        for record in records:
            with contextlib.suppress(ObjectMissing):
                yield [_body(resource, await client.get(resource.path(record.namespace, record.name)))]


def _body(resource: Resource, json: bytes) -> Body:
    meta = decode(json, _Object).metadata
    visible = _visible_part(json) if resource == SECRETS else json
    return Body(meta.namespace, meta.name, meta.uid, meta.resource_version, visible)


def _visible_part(secret: bytes) -> bytes:
    record = decode_record(WireSecret, secret)
    metadata = {
        "namespace": record.namespace,
        "name": record.name,
        "uid": record.uid,
        "resourceVersion": record.resource_version,
        "creationTimestamp": record.created_at,
        "deletionTimestamp": record.deleted_at,
        "labels": record.labels,
        "annotations": record.annotations,
        "ownerReferences": record.owners,
        "finalizers": record.finalizers,
    }
    present = {name: value for name, value in metadata.items() if value}
    return msgspec.json.encode({"type": decode(secret, _Secret).type, "metadata": present})
