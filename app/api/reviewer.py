"""Who is calling and what they may do, as the API server says, remembered briefly."""

import hashlib
import time
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from app.common.problems import Forbidden, ProblemError, Unavailable
from app.common.tasks import for_each
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.reviews import Right, User, review_access, review_token

T = TypeVar("T")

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


class _Memory(Generic[T]):
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[float, T]] = {}

    def recall(self, key: Hashable) -> T | None:
        entry = self._entries.get(key)
        return entry[1] if entry and entry[0] > time.monotonic() else None

    def remember(self, key: Hashable, value: T, seconds: float) -> T:
        self._entries.pop(key, None)
        if len(self._entries) >= _MOST_REMEMBERED:
            del self._entries[next(iter(self._entries))]
        self._entries[key] = (time.monotonic() + seconds, value)
        return value


class Reviewer:
    def __init__(self, client: KubeClient, ttl: float, *, enabled: bool) -> None:
        self._client = client
        self._ttl = ttl
        self._enabled = enabled
        self._users: _Memory[User | bool] = _Memory()
        self._rights: _Memory[bool] = _Memory()

    async def identify(self, authorization: str | None) -> Caller:
        if not self._enabled:
            return _ANONYMOUS
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("Send a Kubernetes token in the header `Authorization: Bearer TOKEN`.")
        digest = hashlib.sha256(token.encode()).digest()
        user = self._users.recall(digest)
        if user is None:
            try:
                user = await review_token(self._client, token) or False
            except KubeError as error:
                raise Unavailable(f"The token could not be checked: {error}") from error
            self._users.remember(digest, user, self._ttl if user else _REFUSAL_TTL)
        if not isinstance(user, User):
            raise Unauthenticated("The cluster does not accept this token. It may have expired.")
        return Caller(user, digest)

    async def require(self, caller: Caller, right: Right) -> None:
        if not self._enabled:
            return
        key = (caller.token_digest, right)
        allowed = self._rights.recall(key)
        if allowed is None:
            try:
                allowed = await review_access(self._client, caller.user, right)
            except KubeError as error:
                raise Unavailable(f"The caller's rights could not be checked: {error}") from error
            self._rights.remember(key, allowed, self._ttl if allowed else _REFUSAL_TTL)
        if not allowed:
            raise Forbidden(f"{caller.name} may not {right}.")

    async def require_all(self, caller: Caller, rights: Sequence[Right]) -> None:
        await for_each(
            dict.fromkeys(rights), lambda right: self.require(caller, right), at_once=min(4, len(rights))
        )
