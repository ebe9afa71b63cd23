"""All that rules know of a cloud."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from app.cache.records.nodes import Node

KEEP_TAG = "caretaker-keep"

AssetKind = Literal["Instance", "Route", "DedicatedHost", "TaskDefinition", "ResourceGroup"]
MachineState = Literal["present", "terminated", "absent"]


class CloudError(Exception):
    """The cloud gave no answer, or refused. That never means that something is gone."""


@dataclass(frozen=True, slots=True)
class Asset:
    kind: AssetKind
    id: str  # in the form that `Cloud.machine_id` gives, so that ids compare with ==
    name: str
    tags: Mapping[str, str] = field(default_factory=dict)
    created_at: datetime | None = None
    in_use: bool = False  # by the cloud's own account: a working route, an occupied host, the newest revision
    managed_by: str = ""  # what would make it again, such as an auto-scaling group
    aliases: frozenset[str] = frozenset()  # a machine's names and addresses, in lower case
    knows_addresses: bool = True
    foreign: bool = False  # a machine that is tagged for another cluster
    machines: tuple["Asset", ...] = ()  # those in a resource group
    partial: bool = False  # its tags and age come only with `Cloud.read`


class Cloud(ABC):
    """Every method reads all pages, or raises `CloudError`."""

    @abstractmethod
    async def list_assets(self, kind: AssetKind) -> list[Asset]:
        """What carries our tag, and is not already on its way out. Task definitions are listed untagged."""

    @abstractmethod
    async def read(self, kind: AssetKind, asset_id: str) -> Asset | None:
        """A fresh read. None if it is gone, going, or no longer ours."""

    @abstractmethod
    async def remove(self, asset: Asset) -> None:
        """Return when it is gone."""

    @abstractmethod
    def machine_id(self, provider_id: str) -> str:
        """Read generously, because a match only ever protects."""

    @abstractmethod
    def can_see(self, node: Node) -> bool | None:
        """Whether its machine is in this provider's region or subscription. None if it does not say."""

    @abstractmethod
    async def machine_states(self, machine_ids: Collection[str]) -> dict[str, MachineState]: ...

    @abstractmethod
    async def close(self) -> None: ...
