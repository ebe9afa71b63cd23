"""Dedicated hosts with no instance on them."""

from datetime import datetime
from typing import ClassVar, Literal

from app.cleanup.cloud_rule import AssetRule, Inventory
from app.cleanup.verdicts import Keep, Remove, Verdict
from app.cloud.interface import Asset, AssetKind


class IdleDedicatedHosts(AssetRule):
    default_every: ClassVar[float] = 900
    providers: ClassVar[tuple[str, ...]] = ("aws",)
    asset_kind: ClassVar[AssetKind] = "DedicatedHost"

    type: Literal["idleDedicatedHosts"]

    def compare(self, asset: Asset, cluster: Inventory, now: datetime) -> Verdict:
        if asset.in_use:
            return Keep("it has an instance, or is not available", compared=True)
        return Remove("NoInstances", "It is available, and has no instance.")
