"""Who is calling and what they may do, as the API server says, remembered briefly."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from aiolimiter import AsyncLimiter
from cachetools import LRUCache, TTLCache

from app.api.capacity import read_deadline
from app.common.clock import Clock
from app.common.problems import Busy, Forbidden, ProblemError, Unavailable
from app.common.tasks import for_each
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.kube.reviews import PathRight, Right, User, review_access, review_token

T = TypeVar("T")

_MOST_REMEMBERED = 4096
_REFUSAL_TTL = 1.0  # short, so that a right which was just granted works
REFUSAL_BURST, REFUSALS_A_SECOND = 50, 10
_MOST_IN_A_FAILING_QUEUE = 8


class Unauthenticated(ProblemError):
    status, code, title = 401, "unauthenticated", "A valid bearer token is needed"


class Caller(NamedTuple):
    user: User
    token_digest: bytes

    @property
    def name(self) -> str:
        return self.user.username


_ANONYMOUS = Caller(User("anonymous"), b"")


class _Queue:
    """One source's reviews. Only a refusal uses up its allowance, so a crowd of good callers is not slowed."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(4)
        self._refusals = AsyncLimiter(REFUSAL_BURST, REFUSAL_BURST / REFUSALS_A_SECOND)
        self._length = 0

    async def ask(self, review: Callable[[], Awaitable[T]]) -> T:
        self._length += 1
        try:
            self._refuse_if_crowded()
            async with self._slots:
                self._refuse_if_crowded()
                answer = await review()
                if not answer:
                    await self._refusals.acquire()
                return answer
        finally:
            self._length -= 1

    def _refuse_if_crowded(self) -> None:
        if self._length > _MOST_IN_A_FAILING_QUEUE and not self._refusals.has_capacity(REFUSAL_BURST / 5):
            raise Busy(
                "The cluster has refused too many tokens or rights from this source. Try again shortly."
            )


class _Reviews(Generic[T]):
    """One kind of review. Callers with the same question share one request, and its answer is remembered."""

    def __init__(self, subject: str, ttl: float, clock: Clock) -> None:
        self._subject = subject
        # Apart, so that a flood of refusals pushes out no good caller.
        self.granted = TTLCache[Hashable, T](_MOST_REMEMBERED, ttl, clock.monotonic)
        self._refused = TTLCache[Hashable, bool](_MOST_REMEMBERED, _REFUSAL_TTL, clock.monotonic)
        self._granted_before = LRUCache[Hashable, bool](_MOST_REMEMBERED)
        self._queues = LRUCache[Hashable, _Queue](_MOST_REMEMBERED)
        self._asking: dict[Hashable, asyncio.Future[ProblemError | None]] = {}

    async def ask(
        self, key: Hashable, source: Hashable, review: Callable[[], Awaitable[T | None]]
    ) -> T | None:
        async with read_deadline():
            while (answer := self.granted.get(key)) is None and key not in self._refused:
                if key not in self._asking:
                    return await self._ask_for_all(key, source, review)
                if error := await asyncio.shield(self._asking[key]):
                    raise type(error)(error.problem.detail)
            return answer

    async def _ask_for_all(
        self, key: Hashable, source: Hashable, review: Callable[[], Awaitable[T | None]]
    ) -> T | None:
        failure: ProblemError | None = None
        self._asking[key] = asyncio.get_running_loop().create_future()
        try:
            if self._granted_before.get(key):
                answer = await review()
            else:
                answer = await self._queues.setdefault(source, _Queue()).ask(review)
        except Busy as error:
            failure = error
            raise
        except KubeError as error:
            failure = Unavailable(f"{self._subject} could not be checked: {error}")
            raise failure from None
        finally:
            self._asking.pop(key).set_result(failure)  # if this caller hung up, the next one asks
        if answer:
            self.granted[key], self._granted_before[key] = answer, True
            return answer
        self._refused[key] = True
        self._granted_before.pop(key, None)
        return None


class Reviewer:
    def __init__(self, client: KubeClient, ttl: float, clock: Clock, *, enabled: bool) -> None:
        self._client = client
        self._enabled = enabled
        self._users = _Reviews[User]("The token", ttl, clock)
        self._rights = _Reviews[bool]("The caller's rights", ttl, clock)
        self._failed_connections = TTLCache[Hashable, bool](_MOST_REMEMBERED, 60, clock.monotonic)
        self._told_to_retry = LRUCache[bytes, bool](8 * _MOST_REMEMBERED)

    async def identify(self, authorization: str | None, peer: tuple[str, int] | None) -> Caller:
        if not self._enabled:
            return _ANONYMOUS
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            raise Unauthenticated("Send a Kubernetes token in the header `Authorization: Bearer TOKEN`.")
        digest = hashlib.sha256(token.encode()).digest()
        try:
            return Caller(self._users.granted[digest], digest)
        except KeyError:
            return Caller(await self._review_token(token, digest, peer), digest)

    async def _review_token(self, token: str, digest: bytes, peer: tuple[str, int] | None) -> User:
        # Good and bad callers may share an address, behind a proxy. So each address has three queues: for
        # tokens that come back after a 429, for connections that have failed before, and for all others.
        standing = "retry" if self._told_to_retry.pop(digest, False) else peer in self._failed_connections
        try:
            user = await self._users.ask(
                digest, (peer and peer[0], standing), lambda: review_token(self._client, token)
            )
        except Busy:
            self._failed_connections[peer] = self._told_to_retry[digest] = True
            raise
        if user is None:
            self._failed_connections[peer] = True
            raise Unauthenticated("The cluster does not accept this token. It may have expired.")
        return user

    async def require(self, caller: Caller, right: Right | PathRight) -> None:
        key = (caller.token_digest, right)
        if not self._enabled or key in self._rights.granted:
            return
        if not await self._rights.ask(
            key, caller.name, lambda: review_access(self._client, caller.user, right)
        ):
            raise Forbidden(f"{caller.name} may not {right}.")

    async def require_all(self, caller: Caller, rights: Sequence[Right]) -> None:
        await for_each(
            dict.fromkeys(rights), lambda right: self.require(caller, right), at_once=min(4, len(rights))
        )
