"""`waitForVolumeDetach`: a node is not done while the volumes of its evicted pods are attached."""

from collections.abc import Iterable

from app.cache import live
from app.cache.cache import staleness
from app.cache.records.pods import Pod
from app.cache.records.storage import Attachment, Claim
from app.cache.store import Store
from app.drain.health import is_active
from app.drain.models import ANY_VOLUME, MAX_VOLUMES, Blocker, Drain, NodeProgress, listed
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.operations.run import Run


def remember(drain: Drain, node: NodeProgress, volumes: set[str]) -> bool:
    """Return whether any is new. A node whose names do not fit in the record waits for any volume."""
    new = volumes - set(node.volumes)
    if not new or ANY_VOLUME in node.volumes:
        return False
    fits = sum(len(each.volumes) for each in drain.nodes) + len(new) <= MAX_VOLUMES
    node.volumes = [*node.volumes, *sorted(new)] if fits else [ANY_VOLUME]
    return True


class Volumes:
    def __init__(
        self,
        run: Run[Drain],
        node: NodeProgress,
        claims: Store[Claim],
        attachments: Store[Attachment],
        client: KubeClient,
    ) -> None:
        self._run = run
        self._claims = claims
        self._node = node
        self._attachments = attachments
        self._client = client
        self._read_live: dict[tuple[str, str], set[str]] = {}  # a claim's volume, if it has one

    async def note(self, leaving: list[Pod]) -> None:
        """Store the volumes before their pods go: afterwards nothing says whose they were."""
        if why := staleness(self._claims):
            raise KubeError(why)
        volumes = set[str]()
        for key in {(pod.namespace, name) for pod in leaving for name in pod.claims}:
            if not ((cached := self._claims.get(*key)) and cached.volume):  # the watch may be behind
                if key not in self._read_live:
                    claim = await live.list_one(self._client, self._claims.kind, *key)
                    self._read_live[key] = {claim.volume} if claim and claim.volume else set()
                volumes |= self._read_live[key]
        if remember(self._run.operation, self._node, volumes | self._volumes_of(leaving)):
            await self._run.flush()

    async def blockers(self, staying: Iterable[Pod]) -> list[Blocker]:
        await self._attachments.settled()
        if why := staleness(self._attachments):
            raise KubeError(why)
        awaited = set(self._node.volumes)
        in_use = self._volumes_of(filter(is_active, staying))
        unused = [
            each for each in self._attachments.indexed("node", self._node.name) if each.volume not in in_use
        ]
        # Such as those of the pods that an earlier drain evicted.
        if others := [
            each.volume for each in unused if each.volume and not awaited & {each.volume, ANY_VOLUME}
        ]:
            self._run.warn(
                f"Still attached to {self._node.name}, and not waited for because no pod of this drain used them: "
                f"{listed(sorted(others))}."
            )
        return [
            Blocker(
                node=self._node.name,
                pod=None,
                reason="VolumeAttached",
                objects=[f"VolumeAttachment {attachment.name}", f"PersistentVolume {attachment.volume}"],
                waiting_helps=True,
                message=f"The volume {attachment.volume} is still attached. If this lasts, look at its CSI driver.",
            )
            for attachment in unused
            if awaited & {attachment.volume, ANY_VOLUME}
        ]

    def _volumes_of(self, pods: Iterable[Pod]) -> set[str]:
        claims = (self._claims.get(pod.namespace, name) for pod in pods for name in pod.claims)
        return {claim.volume for claim in claims if claim and claim.volume}
