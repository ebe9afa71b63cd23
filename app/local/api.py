"""The HTTP API inside the command.

The service's routes take longer to import than a node takes to drain. So a valid request to drain or cordon
goes straight to the service that its route would call, and any other goes through the routes.
"""

import contextlib
import getpass
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError

from app.cache import kinds
from app.common.clock import Clock
from app.common.metrics import Metrics
from app.common.models import Name
from app.common.problems import Forbidden, ProblemError, Unavailable
from app.common.tasks import Tasks, unless
from app.common.text import REORDERING
from app.drain.models import CordonRequest, DrainRequest, NodeView
from app.kube.client import KubeClient, decode
from app.kube.errors import KubeError, Rejected
from app.kube.transport import Transport
from app.local.engine import LocalEngine, NeedsService, Surroundings
from app.local.notes import Notes
from app.local.service_holds import LOCAL, read_service_holds
from app.operations.models import Operation

_ROUTED = re.compile(
    r"POST /v1/(drains|cleanups|maintenances)(/plan)?|POST /v1/nodes/[^/]+/(un)?cordon"
    r"|GET /v1/(blockers|apps|nodes(/[^/]+)?|tenants/[^/]+/apps/[^/]+(/incidents)?)"
)


class LocalApi(httpx.AsyncBaseTransport):
    def __init__(self, around: Surroundings) -> None:
        self._around = around
        self._engines: list[LocalEngine] = []
        self._routes: Callable[[httpx.Request], Any] | None = None

    @property
    def is_busy(self) -> bool:
        stores = (store for engine in self._engines for store in engine.stores)
        return not self._around.notes.lost.is_set() and any(store.unfinished for store in stores)

    async def stop(self) -> list[Operation]:
        """Cancel what is unfinished, since nothing outlasts the command. Return those operations."""
        notes = self._around.notes

        async def cancel() -> list[Operation]:
            ended = [each for engine in self._engines for each in await engine.cancel_unfinished()]
            await notes.erase_all()
            return ended

        # A command that has just woken from sleep learns only now that its nodes were taken over.
        return [] if notes.lost.is_set() else await unless(notes.lost.wait(), cancel()) or []

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            await request.aread()
            return await self._answer(request)
        except ProblemError as error:
            problem = error.problem
        except KubeError as error:
            is_refused = isinstance(error, Rejected) and error.status == 403
            problem = (Forbidden if is_refused else Unavailable)(
                f"The request could not be completed: {error}"
            ).problem
        return httpx.Response(problem.status, content=json.dumps(problem.model_dump()))

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        parts = request.url.path.split("/")[2:]
        store = next(filter(None, (e.store_of(parts[1]) for e in self._engines if len(parts) > 1)), None)
        if store is None and not _ROUTED.fullmatch(f"{request.method} {request.url.path}"):
            raise NeedsService(
                "This needs the service. Local mode remembers nothing from one command to the next, and does "
                "drain, cordon, uncordon, cleanup, blockers, apps and maintain --exec."
            )
        if store and parts[2:] == ["events"]:
            stream = _Events(store.changes(parts[1], await store.show(parts[1])))
            return httpx.Response(200, headers={"Content-Type": "text/event-stream"}, stream=stream)
        if store and not parts[2:]:
            return _json(await store.show(parts[1]))
        if not REORDERING.search(json.dumps(json.loads(request.content or "null"), ensure_ascii=False)):
            with contextlib.suppress(ValidationError):
                if answer := await self._answer_directly(request, parts):
                    return _json(answer)
        if self._routes is None:
            from app.local.assembly import LocalAssembly

            self._engines.append(assembly := LocalAssembly(self._around))
            self._routes = assembly.answer
        response: httpx.Response = await self._routes(request)
        return response

    async def _answer_directly(self, request: httpx.Request, parts: list[str]) -> BaseModel | None:
        match parts:
            case ["drains"]:
                drain = DrainRequest.model_validate(json.loads(request.content))
                return await self._engine().start_drain(drain, request.headers.get("Idempotency-Key"))
            case ["drains", "plan"]:
                drain, engine = DrainRequest.model_validate(json.loads(request.content)), self._engine()
                await engine.scope.drain(await engine.scope.names(drain), drain, thorough=True)
                return await engine.drain_service.plan(drain)
            case ["nodes", name, "cordon" | "uncordon" as action]:
                reason = CordonRequest.model_validate(json.loads(request.content or "{}") or {}).reason
                return await self._set_cordon(TypeAdapter(Name).validate_python(name), action, reason)
        return None

    async def _set_cordon(self, name: str, action: str, reason: str | None) -> NodeView:
        engine, user = self._engine(), self._around.notes.user
        await engine.scope.nodes([name])
        async with engine.taking_over([name]):
            if action == "cordon":
                return await engine.drain_service.cordon(name, user, reason)
            node = engine.cache.watch(kinds.NODES).get("", name)
            if node and (refusal := (await read_service_holds(self._around.client)).refusal(node)):
                raise refusal
            return await engine.drain_service.uncordon(name, user)

    def _engine(self) -> LocalEngine:
        if not self._engines:
            self._engines.append(LocalEngine(self._around))
        return self._engines[-1]


class _Events(httpx.AsyncByteStream):
    def __init__(self, changes: AsyncGenerator[Operation, None]) -> None:
        self._changes = changes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for operation in self._changes:
            yield f"data: {json.dumps(operation.model_dump(mode='json'))}\n\n".encode()

    async def aclose(self) -> None:
        await self._changes.aclose()


def _json(answer: BaseModel) -> httpx.Response:
    return httpx.Response(200, content=answer.model_dump_json())


@contextlib.asynccontextmanager
async def local_api(
    transport: Transport, clock: Clock, say: Callable[[str], None], on_loss: Callable[[str], None]
) -> AsyncIterator[LocalApi]:
    """`on_loss` is told if another run has taken the nodes over, after which nothing more is written."""
    client = KubeClient(transport, Metrics())
    notes = Notes(client, clock, on_loss)
    notes.user = f"{(await _person(client))[:200]}{LOCAL}"
    async with Tasks() as tasks:
        tasks.spawn("renew notes", notes.keep_renewing())
        yield LocalApi(Surroundings(transport, client, notes, tasks, clock, say))


async def _person(client: KubeClient) -> str:
    """Every user may ask, from Kubernetes 1.28 on."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        answer = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    except Rejected as error:
        if error.status not in (403, 404):
            raise
        return getpass.getuser()
    return str(decode(answer, dict[str, Any])["status"]["userInfo"]["username"])
