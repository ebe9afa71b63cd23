"""What the fault proxy records, and how its rules choose requests."""

import asyncio
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tests.support.waiting import eventually


@dataclass(eq=False)
class Request:
    method: str
    path: str
    query: dict
    headers: Mapping = field(repr=False)
    body: bytes = field(repr=False)
    at: float  # time.monotonic()
    status: int | None = None  # None until answered, and for ever if dropped

    @property
    def watch(self):
        return self.query.get("watch", "").lower() in ("true", "1")

    def json(self):
        return json.loads(self.body)


@dataclass
class Match:
    """Every given field must hold. `path` is a regular expression, found anywhere in the path."""

    method: str | None = None
    path: str = ""
    query: Mapping = field(default_factory=dict)
    watch: bool | None = None
    where: Callable | None = None

    def __call__(self, request):
        return bool(
            self.method in (None, request.method)
            and re.search(self.path, request.path)
            and self.query.items() <= request.query.items()
            and self.watch in (None, request.watch)
            and (self.where is None or self.where(request))
        )


class Rule:
    """Applies to the first `times` matching requests, or to all of them until it is removed."""

    def __init__(self, action, times=None, **match):
        self.action = action
        self.requests = []
        self.removed = asyncio.Event()
        self._times = times
        self._match = Match(**match)

    @property
    def hits(self):
        return len(self.requests)

    def claim(self, request):
        if self.removed.is_set() or self.hits == self._times or not self._match(request):
            return False
        self.requests.append(request)
        return True

    async def reached(self, count=1):
        """Waits for the count-th request that the rule applies to, and returns it."""
        await eventually(lambda: self.hits >= count, message=f"{count} requests like {self._match}")
        return self.requests[count - 1]

    def remove(self):
        """Ends the rule. Requests that it holds go on to the API server."""
        self.removed.set()

    release = remove
