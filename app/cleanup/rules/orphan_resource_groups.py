"""Azure resource groups that hold no live Node's machine."""

import re
from datetime import datetime
from typing import ClassVar, Literal

from pydantic import Field, field_validator

from app.cleanup.cloud_rule import AssetRule, Inventory
from app.cleanup.verdicts import Keep, Remove, Unknown, Verdict
from app.cloud.interface import Asset, AssetKind
from app.common.times import after


class OrphanResourceGroups(AssetRule):
    default_every: ClassVar[float] = 180
    providers: ClassVar[tuple[str, ...]] = ("azure",)
    asset_kind: ClassVar[AssetKind] = "ResourceGroup"

    type: Literal["orphanResourceGroups"]
    name_pattern: str = Field(min_length=1, max_length=200)
    """A regular expression that the whole name must match, ignoring case, such as `ci-node-.+`."""

    @field_validator("name_pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"this is not a regular expression, such as ci-node-.+: {error}") from None
        return pattern

    def compare(self, asset: Asset, cluster: Inventory, now: datetime) -> Verdict:
        if not re.fullmatch(self.name_pattern, asset.name, re.IGNORECASE):
            return Keep("its name does not match")
        # By id as well, because the members of a uniform scale set are not among the listed machines.
        by_id = any(machine_id.startswith(f"{asset.id}/") for machine_id in cluster.machine_ids)
        if by_id or any(map(cluster.accounts_for, asset.machines)):
            return Keep("it holds a Node's machine", compared=True)
        for machine in asset.machines:
            if doubt := self._doubt_about(machine, now) or cluster.doubt_about(machine):
                return Unknown(doubt)
        return Remove("NoNode", "It holds no Node's machine.")

    def _doubt_about(self, machine: Asset, now: datetime) -> str | None:
        if machine.foreign:
            return f"It holds {machine.name}, which is tagged for another cluster."
        if machine.created_at and now < after(machine.created_at, self.min_age):
            return f"It holds {machine.name}, which is younger than minAge and may still be booting."
        return None
