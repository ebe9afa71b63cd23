"""ECS task definitions that were made for pods, and have outlived them or been superseded."""

import re
from datetime import datetime
from typing import Annotated, ClassVar, Literal

from app.cleanup.cloud_rule import AssetRule, Inventory
from app.cleanup.limits import mostly_orphaned
from app.cleanup.verdicts import Absence, Keep, Remove, Verdict
from app.cloud.interface import Asset, AssetKind
from app.common.models import DNS_LABEL, matching
from app.kube.resources import PODS

_PREFIX = "[-A-Za-z0-9_]+"


class OldTaskDefinitions(AssetRule):
    default_every: ClassVar[float] = 900
    providers: ClassVar[tuple[str, ...]] = ("aws",)
    asset_kind: ClassVar[AssetKind] = "TaskDefinition"

    type: Literal["oldTaskDefinitions"]
    family_prefix: Annotated[str, matching(_PREFIX, 200, "the start of a family's name")]
    """Families are named `<familyPrefix>_<namespace>_<pod>`. The exact prefix stands in for the owner tag."""

    def compare(self, asset: Asset, cluster: Inventory, now: datetime) -> Verdict:
        match = re.fullmatch(
            f"{re.escape(self.family_prefix)}_({DNS_LABEL})_({DNS_LABEL}):[0-9]+", asset.name
        )
        if match is None:
            return Keep("its name does not parse, so it is not ours")
        namespace, pod = match[1], match[2]
        if not asset.in_use:
            return Remove("Superseded", "Its family has a newer revision.", compared=False)
        if cluster.pods.get(namespace, pod):
            return Keep("its pod exists", compared=True)
        return Remove("PodGone", f"The pod {namespace}/{pod} is gone.", (Absence(PODS, namespace, pod),))

    def implausible(self, orphaned: int, accounted_for: int, cluster: Inventory) -> str | None:
        if cluster.node_count and not len(cluster.pods):
            return mostly_orphaned(orphaned, accounted_for, "The cluster has no pods")
        return super().implausible(orphaned, accounted_for, cluster)
