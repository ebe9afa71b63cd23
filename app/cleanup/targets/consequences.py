"""What a survey tells of all that would go with its matches. A team learns only of kinds that it may list."""

from typing import Any

from app.cache.freed import freed_by
from app.cache.records.keep import KEEP
from app.cleanup.items import Item
from app.cleanup.targets.base import ObjectCandidate, Target
from app.cleanup.targets.deletion import ClusterTarget
from app.cleanup.targets.dependents import Dependents
from app.cleanup.targets.saving import Saver
from app.cleanup.verdicts import Remove
from app.common.text import plural
from app.kube.resources import CLAIMS, Resource


def may_name(target: Target[Any], resource: Resource) -> bool:
    scope = target.dependencies.scope
    if scope is None or scope.namespace is None:
        return True
    is_own = isinstance(target, ClusterTarget) and resource.name in target.removable
    return is_own or resource in scope.listable


def _seems_to_stay(item: Item) -> bool:
    """A pending item with no due time is already being deleted."""
    return item.outcome == "kept" or (item.outcome == "pending" and item.due_at is not None)


class Consequences:
    def __init__(self, target: Target[Any], matches: list[ObjectCandidate]) -> None:
        self._target = target
        self._matches = matches
        self._deletions: list[tuple[ObjectCandidate, Remove]] = []
        self._claims: set[str] = set()
        self._taken_by: dict[str, ObjectCandidate] = {}  # by the UID of what would go along

    async def ask_what_may_be_named(self) -> None:
        if (scope := self._target.dependencies.scope) and scope.namespace:
            along = (each for match in self._matches for each in self._target.graph.dependents(match.subject))
            await scope.ask_about({each.resource for each in along})

    def add(self, match: ObjectCandidate, verdict: Remove) -> None:
        """Also notes on the match what its deletion frees."""
        self._deletions.append((match, verdict))
        shown = [match.subject]
        for each in self._target.graph.dependents(match.subject, orphan=verdict.orphan):
            self._taken_by.setdefault(each.record.uid, match)
            if each.resource == CLAIMS:
                self._claims.add(each.record.uid)
            if may_name(self._target, each.resource):
                shown.append(each.record)
        match.freed = freed_by(shown)

    def note_taken_along(self, items: list[Item]) -> list[str]:
        """Correct the items that seem to stay, and return a warning if there are any."""
        along = [item for item in items if item.uid in self._taken_by and _seems_to_stay(item)]
        for item in along:
            owner = self._taken_by[item.uid]
            kind = owner.store.kind.resource.kind
            item.message += f" Deleting the {kind} {owner.subject.name} can take it along."
        if not along:
            return []
        return [
            f"{plural(len(along), 'object')} listed as kept or pending can go with an owner or Namespace "
            f"that matches, such as {along[0]}. To prevent that, annotate the owner with {KEEP}."
        ]

    async def warnings(self, dependents: Dependents, saver: Saver) -> list[str]:
        sees_claims, volumes = may_name(self._target, CLAIMS), self._target.dependencies.volumes
        found = [
            *dependents.warnings(len(self._claims) if sees_claims else 0),
            *saver.warnings(self._deletions),
        ]
        takes_claims = self._claims or any(each.store.kind.resource == CLAIMS for each in self._matches)
        # Whoever may not see claims is warned whether any go or not.
        if saver.undo_for and volumes and (takes_claims or not sees_claims):
            found += await volumes.warnings()
        return found
