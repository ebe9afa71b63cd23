"""Asking the API server who a token belongs to, and what that user may do."""

from collections.abc import Awaitable, Callable

import msgspec

from app.kube.client import KubeClient, decode
from app.kube.errors import Unreachable
from app.kube.resources import Resource

API_GROUP = "api.caretaker.internal"  # of the rights to call our own routes


class User(msgspec.Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, list[str]] = {}


class Right(msgspec.Struct, frozen=True, omit_defaults=True):
    verb: str
    group: str
    resource: str
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        what = self.resource + (f".{self.group}" if self.group else "")
        what += f"/{self.subresource}" if self.subresource else ""
        what += f" {self.name}" if self.name else ""
        where = f"in namespace {self.namespace}" if self.namespace else "cluster-wide"
        return f"{self.verb} {what} {where}"


class PathRight(msgspec.Struct, frozen=True):
    verb: str
    path: str

    def __str__(self) -> str:
        return f"{self.verb} the non-resource URL {self.path}"


Authorize = Callable[[list[Right]], Awaitable[None]]  # raises unless the caller has them all


class _Grant(msgspec.Struct, rename="camel"):
    verbs: list[str]
    api_groups: list[str] = []
    resources: list[str] = []
    resource_names: list[str] = []

    def lets_list(self, resource: Resource) -> bool:
        granted = (self.verbs, self.api_groups, self.resources, self.resource_names or ["*"])
        asked = ("list", resource.group, resource.plural, "")
        return all("*" in some or one in some for some, one in zip(granted, asked, strict=True))


class _Verdict(msgspec.Struct, rename="camel"):
    authenticated: bool = False
    allowed: bool = False
    user: User = User()
    resource_rules: list[_Grant] = []
    incomplete: bool = True
    evaluation_error: str = ""


class _Review(msgspec.Struct):
    status: _Verdict


async def review_token(client: KubeClient, token: str) -> User | None:
    verdict = await _review(client, "authentication.k8s.io", "TokenReview", {"token": token})
    if verdict.authenticated and not verdict.user.username:
        raise Unreachable("the token review named no user")
    return verdict.user if verdict.authenticated else None


async def review_access(client: KubeClient, user: User, right: Right | PathRight) -> bool:
    spec = {
        "user": user.username,
        "uid": user.uid,
        "groups": user.groups,
        "extra": user.extra,
        "resourceAttributes" if isinstance(right, Right) else "nonResourceAttributes": right,
    }
    return (await _review(client, "authorization.k8s.io", "SubjectAccessReview", spec)).allowed


async def review_own_access(client: KubeClient, right: Right) -> bool:
    """Whether whoever the client acts as has the right."""
    spec = {"resourceAttributes": right}
    return (await _review(client, "authorization.k8s.io", "SelfSubjectAccessReview", spec)).allowed


async def review_lists(client: KubeClient, resources: list[Resource], namespace: str) -> list[Resource]:
    """Those that we certainly may not list there. None is certain if an authorizer cannot name its rules."""
    # The review needs a namespace. What is forbidden in any one is forbidden cluster-wide too.
    spec = {"namespace": namespace or "default"}
    verdict = await _review(client, "authorization.k8s.io", "SelfSubjectRulesReview", spec)
    if verdict.incomplete or verdict.evaluation_error:
        return []
    return [each for each in resources if not any(rule.lets_list(each) for rule in verdict.resource_rules)]


async def _review(client: KubeClient, group: str, kind: str, spec: object) -> _Verdict:
    body = {"apiVersion": f"{group}/v1", "kind": kind, "spec": spec}
    return decode(await client.create(f"/apis/{group}/v1/{kind.lower()}s", body), _Review).status
