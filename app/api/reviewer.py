"""Who is calling and what they may do, as the API server says, remembered briefly."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from cachetools import TLRUCache

from app.common.problems import Forbidden, ProblemError, Unavailable
from app.common.tasks import for_each
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.reviews import Right, User, review_access, review_token

_MOST_REMEMBERED = 4096
_REFUSAL_TTL = 1.0  # short, so that a right which was just granted works


class Unauthenticated(ProblemError):
    status, code, title = 401, "unauthenticated", "A valid bearer token is needed"


class Caller(NamedTuple):
    user: User
    token_digest: bytes

    @property
    def name(self) -> str:
        return self.user.username


_ANONYMOUS = Caller(User("anonymous"), b"")


class Reviewer:
    def __init__(self, client: KubeClient, ttl: float, *, enabled: bool) -> None:
        self._client = client
        self._enabled = enabled

        def expiry(_: object, answer: object, now: float) -> float:
            return now + (ttl if answer else _REFUSAL_TTL)

        self._users = TLRUCache[bytes, User | bool](_MOST_REMEMBERED, expiry)
        self._rights = TLRUCache[tuple[bytes, Right], bool](_MOST_REMEMBERED, expiry)

    async def identify(self, authorization: str | None) -> Caller:
        if not self._enabled:
            return _ANONYMOUS
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("Send a Kubernetes token in the header `Authorization: Bearer TOKEN`.")
        digest = hashlib.sha256(token.encode()).digest()
        user = self._users.get(digest)
        if user is None:
            try:
                user = self._users[digest] = await review_token(self._client, token) or False
            except KubeError as error:
                raise Unavailable(f"The token could not be checked: {error}") from error
        if not isinstance(user, User):
            raise Unauthenticated("The cluster does not accept this token. It may have expired.")
        return Caller(user, digest)

    async def require(self, caller: Caller, right: Right) -> None:
        if not self._enabled:
            return
        key = (caller.token_digest, right)
        allowed = self._rights.get(key)
        if allowed is None:
            try:
                allowed = self._rights[key] = await review_access(self._client, caller.user, right)
            except KubeError as error:
                raise Unavailable(f"The caller's rights could not be checked: {error}") from error
        if not allowed:
            raise Forbidden(f"{caller.name} may not {right}.")

    async def require_all(self, caller: Caller, rights: Sequence[Right]) -> None:
        await for_each(
            dict.fromkeys(rights), lambda right: self.require(caller, right), at_once=min(4, len(rights))
        )
