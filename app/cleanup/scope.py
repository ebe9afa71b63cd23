"""What bounds a rule that a policy or a team runs: one namespace, and somebody's own rights."""

from collections.abc import Iterable

from app.cleanup.rule import KubeRule, Rule
from app.cleanup.view import resolve_target
from app.common.problems import Forbidden
from app.kube.discovery import Discovery
from app.kube.resources import Resource
from app.kube.reviews import Right


class Scope:
    """As it stands, it serves a team's cleanup, whose caller's rights were checked when it was accepted."""

    def __init__(self, namespace: str | None) -> None:
        self.namespace = namespace  # nothing outside it is seen
        self.listable: set[Resource] = set()  # beyond the rule's own kinds, those that messages may name

    async def require_rights(self, max_age: float) -> None:
        """Raise `NoEvidence` unless the rights held at most `max_age` seconds ago."""

    def rest_after(self, cpu_seconds: float) -> float:
        """How long to wait after a pass, so that a team's policies together keep to their share of the core."""
        return 0

    async def ask_about(self, resources: Iterable[Resource]) -> None:
        """Bring `listable` up to date for these kinds."""


async def scoped_rights(
    rule: Rule, rights: list[Right], namespace: str | None, discovery: Discovery
) -> list[Right]:
    """The rule's `rights`, and `list` on its kinds, whose names it shows. Refuses a rule that leaves `namespace`."""
    if not isinstance(rule, KubeRule) or (namespace and not rule.for_teams):
        raise Forbidden(f"The rule {rule.type} cannot be confined to one namespace.")
    targets = [(await resolve_target(name, discovery)).resource for name in rule.targets()]
    if namespace:
        beyond = f"The rule must stay within the namespace {namespace}"
        if rule.namespaces != [namespace] or rule.namespace_selector:
            raise Forbidden(f"{beyond}, so it takes no other namespace and no namespaceSelector.")
        if wide := next((each for each in targets if not each.namespaced), None):
            raise Forbidden(f"{beyond}, and {wide.name} are cluster-scoped.")
        if outside := next((right for right in rights if right.namespace != namespace), None):
            raise Forbidden(f"{beyond}, and it would need to {outside}.")
    lists = [
        Right("list", each.group, each.plural, namespace=place)
        for each in targets
        if each.namespaced
        for place in rule.places()
    ]
    return list(dict.fromkeys([*rights, *lists]))
