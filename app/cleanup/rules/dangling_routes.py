"""Blackhole routes to an instance or interface that is gone."""

from datetime import datetime
from typing import ClassVar, Literal

from app.cleanup.cloud_rule import AssetRule, Inventory
from app.cleanup.verdicts import Keep, Remove, Verdict
from app.cloud.interface import Asset, AssetKind


class DanglingRoutes(AssetRule):
    default_every: ClassVar[float] = 60
    providers: ClassVar[tuple[str, ...]] = ("aws",)
    asset_kind: ClassVar[AssetKind] = "Route"

    type: Literal["danglingRoutes"]

    def compare(self, asset: Asset, cluster: Inventory, now: datetime) -> Verdict:
        if asset.in_use:
            return Keep("it leads somewhere", compared=True)
        return Remove("Blackhole", "Its target is gone or stopped, so it drops what it is sent.")
