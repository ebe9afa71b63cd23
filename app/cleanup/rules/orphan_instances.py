"""Machines that no Node accounts for."""

from datetime import datetime
from typing import ClassVar, Literal

from app.cleanup.cloud_rule import AssetRule, Inventory
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict
from app.cloud.interface import Asset, AssetKind


class OrphanInstances(AssetRule):
    default_every: ClassVar[float] = 60
    asset_kind: ClassVar[AssetKind] = "Instance"

    type: Literal["orphanInstances"]

    def compare(self, asset: Asset, cluster: Inventory, now: datetime) -> Verdict:
        if cluster.accounts_for(asset):
            return Keep("a Node accounts for it", compared=True)
        if doubt := cluster.doubt_about(asset):
            return Unknown(doubt)
        return Remove("NoNode", "No Node accounts for it.")
