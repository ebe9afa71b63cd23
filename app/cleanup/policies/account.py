"""Whether a policy may run: by its ServiceAccount's rights, and by the service's own."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Any, TypeVar, cast

from cachetools import TTLCache
from msgspec.structs import replace

from app.cache.kinds import OWN_NAMESPACE
from app.cache.store import Store
from app.cleanup.limits import TimeShare
from app.cleanup.policies.admission import unchecked_authors
from app.cleanup.policies.models import ClusterPolicySpec, Policy, PolicySpec, Refusal
from app.cleanup.rule import KubeRule
from app.cleanup.scope import Scope, scoped_rights
from app.cleanup.targets.base import NoEvidence
from app.cleanup.view import resolve
from app.common.clock import Clock
from app.common.problems import Forbidden
from app.common.tasks import Backoff
from app.kube.client import KubeClient
from app.kube.discovery import Discovery, UnknownKind
from app.kube.errors import KubeError, ObjectMissing, Rejected
from app.kube.resources import Resource
from app.kube.reviews import Right, User, review_access, review_own_access
from app.settings import Settings

T = TypeVar("T")

_ACCOUNTS = Resource("", "v1", "serviceaccounts", "ServiceAccount")
_AT_ONCE = 4  # requests of all policies together, so that callers' access checks do not queue behind them
_SHARED_FOR = 10.0
_CHART_VALUES = {
    "delete": "Add the kind to the chart's value policies.kinds.",
    "patch": "Add the kind to the chart's value policies.patchKinds.",
    "read": "Add the kind to the chart's value policies.readKinds, or the rule to policies.rules.",
}


class RightsChecker:
    """One for all policies. What it learns about the service itself is shared between them."""

    def __init__(self, client: KubeClient, discovery: Discovery, settings: Settings, clock: Clock) -> None:
        self.clock = clock
        self.settings = settings
        self._client = client
        self._discovery = discovery
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._shared = TTLCache[Hashable, Any](4096, _SHARED_FOR, clock.monotonic)

    async def may(self, user: User, right: Right) -> bool:
        async with self._slots:
            return await review_access(self._client, user, right)

    async def refusal(self, policy: Policy, rule: KubeRule, user: User | None) -> Refusal | None:
        try:
            rights = await rule.reaper_rights(self._discovery)
            rights = await scoped_rights(rule, rights, policy.namespace, self._discovery)
            return (
                await self._of_author(policy)
                or await self._of_service(rule, rights)
                or (await self._of_account(user, rights) if user else None)
            )
        except Forbidden as error:
            return Refusal("BeyondNamespace", str(error))
        except UnknownKind as error:
            return Refusal("UnknownKind", f"The rule cannot run: {error}.")
        except Rejected as error:
            if error.status != 403:
                raise
            advice = "The chart grants that with policies.enabled."
            return Refusal(
                "ServiceForbidden", f"Caretaker cannot check the policy: {error.message}. {advice}"
            )

    async def _of_author(self, policy: Policy) -> Refusal | None:
        if self.settings.check_policy_authors:
            resource = policy.resource
            unchecked = await self._once(resource, lambda: unchecked_authors(self._client, resource))
            if policy.created_at < unchecked.until:
                return Refusal(
                    "AuthorUnchecked", f"Nothing has checked who wrote the policy. {unchecked.why}"
                )
        return None

    async def _of_service(self, rule: KubeRule, rights: list[Right]) -> Refusal | None:
        targets = [await resolve(name, self._discovery) for name in rule.targets()]
        offered = {kind.strip() for kind in self.settings.policy_kinds.split(",")}
        if other := next((each for each in targets if not offered & {"*", each.resource.name}), None):
            why = f"Policies may not delete {other.resource.name}. {_CHART_VALUES['delete']}"
            return Refusal("KindNotAllowed", why)
        evidence = [await resolve(name, self._discovery) for name in rule.evidence()]
        needs = [
            (Right(verb, kind.resource.group, kind.resource.plural), "delete" if kind in targets else "read")
            for kind in (*targets, *evidence)
            if kind.namespace != OWN_NAMESPACE
            for verb in ("list", "watch")
        ]
        if not self.settings.read_only:
            writes = (each for each in rights if each.verb in _CHART_VALUES and each.resource != "*")
            needs += [(right, right.verb) for right in writes]
        for right, value in needs:
            # The chart's rights are cluster-wide, so one answer serves every namespace.
            if not (
                await self._may_self(replace(right, namespace="", name="")) or await self._may_self(right)
            ):
                return Refusal("ServiceForbidden", f"Caretaker may not {right}. {_CHART_VALUES[value]}")
        return None

    async def _of_account(self, user: User, rights: list[Right]) -> Refusal | None:
        _, _, namespace, name = user.username.split(":")
        try:  # a binding outlasts its account, and access reviews go on allowing it
            async with self._slots:
                await self._client.get(_ACCOUNTS.path(namespace, name))
        except ObjectMissing:
            return Refusal(
                "AccountMissing", f"There is no ServiceAccount {name} in the namespace {namespace}."
            )
        for right in rights:
            if not await self.may(user, right):
                return Refusal("AccountForbidden", f"The ServiceAccount {name} may not {right}.")
        return None

    async def _may_self(self, right: Right) -> bool:
        return await self._once(right, lambda: review_own_access(self._client, right))

    async def _once(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
        if (known := self._shared.get(key)) is None:
            async with self._slots:
                known = self._shared.get(key) or (await ask(),)
                self._shared.setdefault(key, known)
        return cast(T, known[0])


class Account(Scope):
    """One policy's rights, as last checked."""

    def __init__(
        self,
        policy: Policy,
        spec: PolicySpec,
        policies: Store[Policy],
        checker: RightsChecker,
        share: TimeShare,
    ) -> None:
        super().__init__(policy.namespace or None)
        self.refusal: Refusal | None = None
        self.checked_at = float("-inf")
        self._policy = policy
        self._rule = cast(KubeRule, spec.rule)
        self._policies = policies
        self._checker = checker
        self._share = share
        self._user = _user_of(spec, policy.namespace or checker.settings.namespace)
        self._checking = asyncio.Lock()
        # It is quick at first, since a policy is often applied just before its RoleBinding.
        self._backoff, self._retry_after = Backoff(0.25, 60), 0.0
        self._asked_about: set[Resource] = set()

    async def require_rights(self, max_age: float) -> None:
        if not self._policies.fresh:
            raise NoEvidence("Nothing is deleted while Caretaker cannot tell whether the policy has changed.")
        asked_at = self._checker.clock.monotonic()
        async with self._checking:
            if self.checked_at < asked_at - (self._retry_after if self.refusal else max_age):
                await self._check()
        if self.refusal:
            raise NoEvidence(self.refusal.message)

    def rest_after(self, cpu_seconds: float) -> float:
        now = time.monotonic()
        self._share.spend(now - cpu_seconds, now)
        return self._share.rest(now)

    async def ask_about(self, resources: Iterable[Resource]) -> None:
        await self.require_rights(_SHARED_FOR)
        for resource in set(resources) - self._asked_about:
            right = Right("list", resource.group, resource.plural, namespace=self._policy.namespace)
            if self._user and await self._checker.may(self._user, right):
                self.listable.add(resource)
            self._asked_about.add(resource)

    async def _check(self) -> None:
        began = self._checker.clock.monotonic()
        try:
            self.refusal = await self._checker.refusal(self._policy, self._rule, self._user)
        except KubeError as error:
            raise NoEvidence(f"Nothing is deleted while its rights cannot be checked: {error}") from error
        self.checked_at, self._retry_after = began, self._backoff.next()
        self.listable, self._asked_about = set(), set()
        if not self.refusal:
            self._backoff.reset()


def _user_of(spec: PolicySpec, namespace: str) -> User | None:
    if not spec.service_account_name:
        return None
    if isinstance(spec, ClusterPolicySpec):
        namespace = spec.service_account_namespace or namespace
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated")
    return User(f"system:serviceaccount:{namespace}:{spec.service_account_name}", groups=groups)
