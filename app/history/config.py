"""The section `history` of the configuration file."""

import re
from typing import Annotated, Self

from pydantic import ByteSize, Field, PlainValidator, WithJsonSchema, model_validator

from app.common.durations import PositiveDuration
from app.common.models import DNS_SUBDOMAIN, Input, matching
from app.kube.quantities import units

CLUSTER = "cluster"
_SMALLEST = 64 << 10
_NAMESPACE_SHARE_OF_OBJECT_STORE = 1 << 30


def _parse_size(value: object) -> int:
    text = str(value).replace(" ", "") if isinstance(value, str | int | float) else ""
    try:
        size = units(re.sub("^(.*)K$", r"\1k", text.removesuffix("B")))
    except ValueError:
        raise ValueError(
            f"{text!r:.60} is not a size; write a number of bytes, or text such as 64Mi"
        ) from None
    if size < _SMALLEST:
        raise ValueError(f"the size {text!r:.60} is less than 64Ki, which leaves no room for a batch")
    return size


Size = Annotated[
    int, PlainValidator(_parse_size), WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string"}]})
]
StoreText = Annotated[
    str,
    matching(
        r"(?:cluster|(?:s3|gs|az)://[-a-z0-9._]+(?:/[-A-Za-z0-9._/]*)?|file:///[^\s?#%]+)",
        500,
        "cluster, or an address such as s3://bucket/prefix, gs://bucket, az://container or file:///folder",
    ),
]


class HistoryConfig(Input):
    enabled: bool = True
    """Without the history, a rule with `undoFor` deletes nothing."""
    store: StoreText = CLUSTER
    """`cluster` keeps it in Secrets of the service's namespace. An object store needs the extra `archive`."""
    max_bytes: Size = 64 << 20
    """The most that the cluster store holds. An object store has no such limit."""
    max_bytes_per_namespace: Size | None = None
    """What rules without a glob may save from one namespace: a quarter of `maxBytes`, or 1Gi in an object store."""
    keep_for: PositiveDuration = 90 * 86400
    """How long an entry is kept, and the longest `undoFor`."""
    skip_kinds: list[Annotated[str, matching(DNS_SUBDOMAIN, 317, "a kind as plural.group")]] = Field(
        [], max_length=200
    )
    """Kinds that are not saved with a Namespace or an owner, as plural.group. No deletion waits for them."""
    key_env: Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", 100, "a variable's name")] = "HISTORY_KEYS"
    """The variable that holds an object store's keys, in base64 with commas between. The first one encrypts."""
    endpoint: (
        Annotated[str, matching(r"https?://[^\s@?#]+", 500, "an address that begins with https://")] | None
    ) = None
    """For an S3 server other than Amazon's."""
    region: Annotated[str, matching(r"[-A-Za-z0-9_]+", 64, "a region")] | None = None
    """Of the S3 bucket."""

    @model_validator(mode="after")
    def _fits_the_store(self) -> Self:
        if (self.endpoint or self.region) and not self.store.startswith("s3://"):
            raise ValueError("endpoint and region apply only to a store that begins with s3://")
        return self

    @property
    def capacity(self) -> int | None:
        return self.max_bytes if self.store == CLUSTER else None

    @property
    def namespace_capacity(self) -> int:
        default = self.capacity // 4 if self.capacity else _NAMESPACE_SHARE_OF_OBJECT_STORE
        return self.max_bytes_per_namespace or default


def format_size(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")
