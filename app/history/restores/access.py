"""Who may have a saved object back.

The API server decides whether the caller may create it, because the request is sent in their name. What it cannot
know is that the content is not the caller's own, but comes from the archive.
"""

from collections.abc import Callable, Iterable

from app.common.tasks import in_slices
from app.common.times import format_time
from app.history.restores.lookup import Lookup, Unseen
from app.history.restores.manifests import RESTORED_BY
from app.history.restores.models import Identity, RestoresOff
from app.history.restores.plan import Step
from app.kube.client import KubeClient
from app.kube.errors import Rejected
from app.kube.resources import NAMESPACES, SECRETS
from app.kube.reviews import Right, review_own_access

NO_IMPERSONATION = (
    "A restore creates objects in its caller's name, and Caretaker may not impersonate {}. "
    "Set the chart value restores.impersonate to true, after reading what that allows."
)


async def acting_as(client: KubeClient, caller: Identity | None) -> KubeClient:
    """Raises `RestoresOff` if the service may not."""
    if caller is None:
        return client
    client = client.impersonating(caller.username, caller.uid, caller.groups, caller.extra)
    try:
        await review_own_access(client, Right("get", "", NAMESPACES.plural))  # anyone may ask
    except Rejected as error:
        if error.status != 403:
            raise
        raise RestoresOff(f"{NO_IMPERSONATION.format(caller.username)} ({error.message})") from error
    return client


class Access:
    def __init__(self, caller: KubeClient, name: str, lookup: Lookup) -> None:
        self._caller = caller
        self._name = name
        self._lookup = lookup
        self._answers: dict[Right, bool] = {}
        # Since when each namespace has been there. None if it is gone or going, or cannot be seen.
        self._began: dict[str, str | None] = {}
        self._made_by_others: set[str] = set()  # the namespaces that no restore made

    async def screen(self, steps: Iterable[Step], warn: Callable[[str], None]) -> None:
        """Fail what the caller may not have, and hide the names that they could not have known."""
        async for some in in_slices(steps):
            for step in some:
                item = step.item
                if why := await self._refusal(step):
                    item.end("skipped" if item.outcome == "skipped" else "failed", item.message or why)
                    if step.went_along:
                        item.name = item.uid = ""
                elif item.namespace in self._made_by_others and not self._is_original_namespace(step):
                    warn(
                        f"The namespace {item.namespace} was made anew since. "
                        "Whoever has rights in it now gets what is restored there, with any Secrets and volumes."
                    )

    async def may_read(self, step: Step) -> bool:
        namespace, name = step.item.namespace, step.item.name
        return await self._may(_right("get", step, namespace)) or await self._may(
            _right("get", step, namespace, name)
        )

    async def _refusal(self, step: Step) -> str | None:
        namespace = step.item.namespace
        if not await self._may(create := _right("create", step, namespace)):
            return f"{self._name} may not {create}."
        if namespace:
            await self._look_at(namespace)
        if namespace and not self._is_original_namespace(step):
            # Rights in today's namespace say nothing of who owned an earlier one of that name.
            for right in (_right("create", step, ""), _right("get", step, "")):
                if not await self._may(right):
                    return f"The namespace that it was in has been deleted, and {self._name} may not {right}."
        elif step.resource.name == SECRETS.name and not await self.may_read(step):
            return f"{self._name} may not get this Secret."
        return None

    def _is_original_namespace(self, step: Step) -> bool:
        """It is, if it was there already when the object was created."""
        began = self._began[step.item.namespace]
        return began is not None and began <= step.created_at

    async def _look_at(self, name: str) -> None:
        if name not in self._began:
            try:
                found = await self._lookup.find(NAMESPACES, "", name)
            except Unseen:
                found = None
            self._began[name] = format_time(found.created_at) if found and not found.terminating else None
            if found and not found.terminating and RESTORED_BY not in found.annotations:
                self._made_by_others.add(name)

    async def _may(self, right: Right) -> bool:
        if right not in self._answers:
            self._answers[right] = await review_own_access(self._caller, right)
        return self._answers[right]


def _right(verb: str, step: Step, namespace: str, name: str = "") -> Right:
    return Right(verb, step.resource.group, step.resource.plural, namespace=namespace, name=name)
