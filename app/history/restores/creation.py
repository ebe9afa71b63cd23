"""Bringing back one object. Every step can be repeated, by this leader or by the next."""

import contextlib
from dataclasses import dataclass, field

import msgspec

from app.cache.records.base import Owner, Record
from app.cache.records.storage import Claim
from app.common.clock import Clock
from app.common.tasks import Backoff, uninterrupted
from app.common.times import after, format_time
from app.history.restores import manifests
from app.history.restores.access import Access
from app.history.restores.lookup import Lookup, Unseen
from app.history.restores.manifests import RESTORED_BY, RESTORED_FROM, Body
from app.history.restores.models import Item, Restore
from app.history.restores.plan import Plan, Step
from app.history.restores.volumes import NO_RIGHT, Volume, VolumeKeeper
from app.kube.client import KubeClient, decode, retry_delay
from app.kube.errors import Conflict, ObjectMissing, Rejected
from app.kube.resources import CRDS, GROUP, NAMESPACES, SECRETS
from app.operations.run import Run

PATIENCE = 120.0  # for old objects that are still being deleted
_COLLECTOR_PATIENCE = 20.0  # for the garbage collector to begin, once an object's owners are back
_ATTEMPTS = 5
_MOST_OWNERS_ABOVE = 10  # owners can form a circle
_VOLUME = f"{GROUP}/restored-volume"


class _StillGoing(Exception):
    """Its name is held by an object that is on its way out."""


class _Metadata(msgspec.Struct):
    uid: str = ""


class _Created(msgspec.Struct):
    metadata: _Metadata


@dataclass
class Creator:
    run: Run[Restore]
    plan: Plan
    caller: KubeClient
    access: Access
    lookup: Lookup
    volumes: VolumeKeeper
    clock: Clock
    _deadline: float | None = None
    _owners: dict[str, str | None] = field(default_factory=dict)  # by old UID, the UID that it has now
    _gone_at: dict[str, float] = field(default_factory=dict)  # by old UID, when it was first known to be gone
    _coming: set[tuple[str, str]] = field(default_factory=set)  # the resource and name of what it brings back

    def __post_init__(self) -> None:
        done_earlier = (step for step in self.plan.steps.values() if step.item.restored_uid)
        self._coming.update((step.resource.name, step.item.name) for step in done_earlier)
        for step in self.plan.steps.values():
            self._gone_at |= step.item.owners_gone_at

    async def restore(self, step: Step, *, last_turn: bool) -> None:
        """Before its last turn, an object that is ahead of an owner is created and left unsettled."""
        item, restore = step.item, self.run.operation
        backoff, attempts = Backoff(0.2, 2), 0
        while True:
            try:
                await uninterrupted(self._attempt(step, last_turn))
                break
            except _StillGoing:
                self._deadline = self._deadline or self.clock.monotonic() + PATIENCE
                if restore.dry_run:
                    item.end(
                        "wouldRestore", "The old one is still being deleted, and a restore waits for that."
                    )
                    break
                if self.clock.monotonic() > self._deadline:
                    item.end(
                        "failed", "The old one is still being deleted. Restore it again once it has gone."
                    )
                    break
                restore.waiting_for = f"The old {item} is still being deleted."
                self.run.changed()
                await self.clock.sleep(backoff.next())
                restore.waiting_for = None
            except Rejected as error:
                is_new_kind = error.status == 404 and (CRDS.name, step.resource.name) in self._coming
                if (attempts := attempts + 1) >= _ATTEMPTS or not (error.passing or is_new_kind):
                    await self._fail(step, error)
                    break
                await self.clock.sleep(retry_delay(error, backoff))
        if item.restored_uid:
            self._note_gone(item.uid)
        if item.outcome in ("restored", "wouldRestore"):
            self._coming.add((step.resource.name, item.name))

    async def _attempt(self, step: Step, last_turn: bool) -> None:
        item, saved = step.item, step.saved()
        is_ahead = not (last_turn or self.run.operation.dry_run) and any(map(self._is_to_come, step.owners))
        owners = await self._owner_references(step, saved, with_notes=not is_ahead, afresh=last_turn)
        was_created = bool(item.restored_uid)
        if not was_created:
            was_created = not await self._create(step, saved, owners)
        if item.settled:
            return
        if volume := manifests.bound_volume(step.resource, saved):
            await self._rebind(step, volume, item.restored_uid)
        if not is_ahead:
            await self._complete(step, saved, owners if was_created else [])
            item.settled = True

    async def _create(self, step: Step, saved: Body, owners: list[Body]) -> bool:
        """Return whether this very call created it."""
        item, restore = step.item, self.run.operation
        keep_until = after(self.clock.now(), manifests.KEEP_SECONDS)
        body = manifests.prepared(step.resource, saved, restore.id, keep_until)
        if owners:
            body["metadata"]["ownerReferences"] = owners
        name = manifests.bound_volume(step.resource, saved)
        volume = await self.volumes.read(name) if name else None
        has_data = volume is not None and volume.waits_for(item.uid)
        if has_data and not await self.volumes.may_patch():
            item.end("failed", f"Its volume {name} cannot be bound again, because {NO_RIGHT}.")
            return False
        is_lost = name and not has_data and not (volume and volume.is_open_to(item.namespace, item.name))
        if is_lost:
            del body["spec"]["volumeName"]
        try:
            uid = await self._send(step, body)
        except Rejected as error:
            if not (isinstance(error, Conflict) or await self._fills_its_own_quota(step, error)):
                raise
            await self._meet_namesake(step, owners, volume if has_data else None)
            if item.outcome == "exists" and (step.resource.name, item.name) == ("serviceaccounts", "default"):
                await self._fill_in_default_account(step, saved)
            return False
        if is_lost:
            item.note(f"Its volume {name} is gone or has another claim, so it comes back without its data.")
            self.run.warn(f"The data of the {item} is lost.")
        elif has_data:
            item.note(f"It gets its volume {name} back.")
        if restore.dry_run:
            item.end("wouldRestore", item.message)
        else:
            item.outcome, item.restored_uid = "restored", uid
            self._report(item, "restored")
        return True

    async def _send(self, step: Step, body: Body) -> str:
        dry_run = self.run.operation.dry_run
        path = step.resource.collection(step.item.namespace or None) + ("?dryRun=All" if dry_run else "")
        refusal = None
        for version, note in ((body, ""), *manifests.fallbacks(step.resource, body)):
            try:
                created = decode(await self.caller.create(path, version), _Created)
            except Rejected as error:
                if dry_run and self._lacks_only_what_comes(step, body, error):
                    return ""
                if error.status != 422:
                    raise
                refusal = error
            else:
                step.item.note(note)
                return created.metadata.uid
        assert refusal is not None
        raise refusal

    async def _fills_its_own_quota(self, step: Step, error: Rejected) -> bool:
        """The API server checks the quota before the name, so a full one hides that the object is back."""
        if error.status == 403 and "exceeded quota" in error.message:
            with contextlib.suppress(Unseen):
                return await self.lookup.find(step.resource, step.item.namespace, step.item.name) is not None
        return False

    def _lacks_only_what_comes(self, step: Step, body: Body, error: Rejected) -> bool:
        """A preview creates nothing, so the server misses what the restore itself would have created first."""
        if error.status not in (403, 404):
            return False
        needs = [(NAMESPACES.name, step.item.namespace), (CRDS.name, step.resource.name)]
        if isinstance(error, ObjectMissing) and isinstance(role := body.get("roleRef"), dict):
            needs.append((f"{role.get('kind', '').lower()}s.{role.get('apiGroup')}", role.get("name", "")))
        return not self._coming.isdisjoint(needs)

    async def _meet_namesake(self, step: Step, owners: list[Body], volume: Volume | None) -> None:
        item, restore = step.item, self.run.operation
        try:
            found = await self.lookup.find(step.resource, item.namespace, item.name)
        except Unseen:
            doubt = " This restore may have created it before it was interrupted." if self.run.resumed else ""
            return item.end("exists", f"Its name is taken.{doubt}")
        if found is None or found.terminating:
            raise _StillGoing
        if found.uid != item.uid:
            self._note_gone(item.uid)
        if self._is_garbage(step, found, owners):
            return await self._adopt(step, found, owners)
        if found.uid == item.uid and await self._goes_with_its_owners(item, found):
            raise _StillGoing
        if (found.annotations.get(RESTORED_BY), found.annotations.get(RESTORED_FROM)) == (
            restore.id,
            item.uid,
        ):
            item.outcome, item.restored_uid = "restored", found.uid
            return None
        message = "Its name is taken, and what has it is left as it is."
        if volume and isinstance(found, Claim) and found.uid != item.uid:
            name, mark = volume.metadata.name, volume.mark
            if found.volume != name:
                kept = f" until {format_time(mark.until)}" if mark else ""
                message += f" Its old data is in the volume {name}{kept}."
                message += " To get it, delete the new claim and restore again."
                self.run.warn(f"The {item} was made anew, and does not have its old data.")
            else:
                message += f" It asks for the old volume {name}, which a restore binds to it."
                if not restore.dry_run:
                    await self.volumes.rebind(name, item.uid, found.uid, self.run.actor)
        return item.end("exists", message)

    async def _adopt(self, step: Step, found: Record, owners: list[Body]) -> None:
        """A garbage collector that lost its watch takes a restored owner for the old one, and never comes."""
        if self.run.operation.dry_run or len(owners) < len(found.owners):
            raise _StillGoing
        # An old owner may have gone only just now, and a collector that is at work would race with the patch.
        if any(self._went_just_now(step.item, old) for old in found.owners):
            raise _StillGoing
        metadata = {"uid": found.uid, "resourceVersion": found.resource_version, "ownerReferences": owners}
        try:
            await self.caller.patch(step.resource.path(found.namespace, found.name), {"metadata": metadata})
        except Rejected as error:
            raise _StillGoing from error
        step.item.end("exists", "Kubernetes had not deleted it, so it was given to its restored owner.")
        self._report(step.item, "adopted")

    async def _fill_in_default_account(self, step: Step, saved: Body) -> None:
        """Kubernetes gives a new Namespace a blank one at once, with which pods may not even pull their images."""
        item, path = step.item, step.resource.path(step.item.namespace, step.item.name)
        if self.run.operation.dry_run or (NAMESPACES.name, item.namespace) not in self._coming:
            return None
        item.outcome, item.settled = "pending", False  # in case this attempt is cut off
        try:
            account = decode(await self.caller.get(path), Body)
            if not (patch := manifests.missing_settings(saved, account)):
                return item.end("exists", item.message)
            patch.setdefault("metadata", {})["resourceVersion"] = account["metadata"]["resourceVersion"]
            await self.caller.patch(path, patch)
        except Conflict:
            return await self._fill_in_default_account(step, saved)
        except Rejected as error:
            if error.passing:
                raise
            return item.end("exists", "The caller could not patch the new one, so it lacks its old settings.")
        item.restored_uid = account["metadata"]["uid"]
        item.end("restored", "Kubernetes made it anew with its Namespace, and it got its settings back.")
        return self._report(item, "restored")

    def _is_garbage(self, step: Step, found: Record, owners: list[Body]) -> bool:
        """Whether it is the old object itself, which the garbage collector has not got to yet."""
        living = {owner["uid"] for owner in owners}
        references = {owner.uid for owner in found.owners}
        is_orphan = bool(references) and references <= self.plan.steps.keys() and not references & living
        return found.uid == step.item.uid and is_orphan

    async def _goes_with_its_owners(self, item: Item, record: Record, depth: int = 0) -> bool:
        """Whether each line of owners above it ends at one that is being deleted, or went a moment ago."""
        for owner in record.owners:
            try:
                above = await self.lookup.owner(owner, item.namespace)
            except Unseen:
                return False
            if above is None or above.uid != owner.uid:
                goes = self._went_just_now(item, owner)
            else:
                goes = above.terminating or (
                    depth < _MOST_OWNERS_ABOVE and await self._goes_with_its_owners(item, above, depth + 1)
                )
            if not goes:
                return False
        return bool(record.owners)

    def _note_gone(self, uid: str) -> float:
        return self._gone_at.setdefault(uid, self.clock.now().timestamp())

    def _went_just_now(self, waiting: Item, owner: Owner) -> bool:
        """The time is stored with the item that waits, or frequent interruptions would keep it waiting for good."""
        gone_at = self._note_gone(owner.uid)
        if is_recent := self.clock.now().timestamp() - gone_at < _COLLECTOR_PATIENCE:
            waiting.owners_gone_at[owner.uid] = gone_at
        return is_recent

    def _is_to_come(self, owner_uid: str) -> bool:
        return owner_uid in self.plan.steps and self.plan.steps[owner_uid].item.outcome == "pending"

    async def _owner_references(
        self, step: Step, saved: Body, *, with_notes: bool, afresh: bool
    ) -> list[Body]:
        """One to an owner that does not exist is left out, or the garbage collector would delete the object."""
        references = []
        for reference in saved["metadata"].get("ownerReferences", ()):
            owner = msgspec.convert(reference, Owner)
            planned = self.plan.steps.get(owner.uid)
            uid = (planned and planned.item.restored_uid) or await self._find(owner, step)
            if uid and afresh:  # a tool may have replaced the owner since its turn
                with contextlib.suppress(Unseen):
                    uid = await self._living_uid(owner, step)
            if uid:
                references.append({**reference, "uid": uid})
            elif with_notes and not (planned and planned.item.outcome in ("pending", "wouldRestore")):
                step.item.note(
                    f"Its owner, a {owner.kind}, is not found, so it comes back without that reference."
                )
        return references

    async def _find(self, owner: Owner, step: Step) -> str | None:
        if owner.uid in self._owners:
            return self._owners[owner.uid]
        is_final, uid = not self._is_to_come(owner.uid), None
        with contextlib.suppress(Unseen):
            uid = await self._living_uid(owner, step)
        if is_final:
            self._owners[owner.uid] = uid
        return uid

    async def _living_uid(self, owner: Owner, step: Step) -> str | None:
        found = await self.lookup.owner(owner, step.item.namespace)
        return found.uid if found and not found.terminating else None

    async def _rebind(self, step: Step, volume: str, claim_uid: str) -> None:
        if await self.volumes.rebind(volume, step.item.uid, claim_uid, self.run.actor):
            # Any change makes Kubernetes look at the claim now, and not at its next round in 15 s.
            await self._patch(step, {"annotations": {_VOLUME: volume}})

    async def _complete(self, step: Step, saved: Body, owners: list[Body]) -> None:
        """What the server does not take, or was not known, at the creation."""
        if owners and not await self._patch(step, {"ownerReferences": owners}):
            step.item.note("The caller could not patch it, so it may lack its owner references.")
        if (managers := manifests.appliers(saved)) and not await self._patch(
            step, {"managedFields": managers}
        ):
            step.item.note(
                "The caller could not patch it, so a server-side apply may conflict with caretaker."
            )

    async def _patch(self, step: Step, metadata: Body) -> bool:
        path = step.resource.path(step.item.namespace, step.item.name)
        try:
            await self.caller.patch(path, {"metadata": {"uid": step.item.restored_uid, **metadata}})
        except Rejected as error:
            if error.passing:
                raise
            return False
        return True

    async def _fail(self, step: Step, error: Rejected) -> None:
        item = step.item
        what = "It was created, but completing it" if item.restored_uid else "Creating it"
        item.end("failed", f"{what} was refused with status {error.status}.")
        # A webhook or a validation may quote the object.
        if step.resource.name != SECRETS.name and await self.access.may_read(step):
            item.answer = error.message[:400]
        else:
            item.note("The API server's words are withheld, because they may quote its data.")
        if not self.run.operation.dry_run:
            self._report(item, "failed")

    def _report(self, item: Item, outcome: str) -> None:
        self.run.actor.report(
            "restore",
            kind=item.kind,
            namespace=item.namespace,
            name=item.name,
            uid=item.restored_uid or item.uid,
            reason="Undo",
            outcome=outcome,
            message=item.message,
            entry=item.entry,
        )
