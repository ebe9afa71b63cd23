"""The bases of the rules that look into a cloud."""

import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator
from typing import ClassVar

from app.cleanup.cloud_source import AssetSource
from app.cleanup.inventory import Inventory
from app.cleanup.source import NoEvidence, Observer, Rule, Source, Surroundings
from app.cleanup.verdicts import Verdict
from app.cloud.interface import Asset, AssetKind, Cloud
from app.common.durations import Duration
from app.common.problems import Invalid
from app.kube.discovery import Discovery
from app.kube.reviews import Right


class CloudRule(Rule):
    polls: ClassVar[bool] = True
    providers: ClassVar[tuple[str, ...]] = ("aws", "azure")

    min_age: Duration = 900
    """A machine boots before its Node exists. What has no creation time counts from first sight."""

    @abstractmethod
    def source(self, cloud: Cloud, surroundings: Surroundings) -> Source: ...

    @contextlib.asynccontextmanager
    async def open(self, surroundings: Surroundings, observer: Observer) -> AsyncIterator[Source]:
        if surroundings.cloud is None:
            raise NoEvidence("The configuration has no cloud any more.")
        yield self.source(surroundings.cloud, surroundings)

    async def rights(self, discovery: Discovery) -> list[Right]:
        raise Invalid(
            f"{self.type} is a cloud rule, and those run only as configured reapers. Send `reaper` instead."
        )


class AssetRule(CloudRule):
    asset_kind: ClassVar[AssetKind]

    def source(self, cloud: Cloud, surroundings: Surroundings) -> Source:
        return AssetSource(self, cloud, surroundings)

    @abstractmethod
    def judge(self, asset: Asset, cluster: Inventory) -> Verdict: ...
