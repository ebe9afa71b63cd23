"""The leader's duty to applied maintenances: accept or refuse each one, and keep its observed generation current."""

import contextlib

import msgspec
import structlog
from pydantic import ValidationError

from app.cache.records.base import Wire
from app.common.problems import Forbidden, Invalid, NotFound, ProblemError, Unavailable
from app.common.tasks import Signal
from app.events.event import Actor, Events
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.maintenance.models import Maintenance, MaintenanceRequest
from app.maintenance.policy import why_unchecked
from app.maintenance.service import MaintenanceService
from app.maintenance.store import AUTHOR, has_own_name, installation_of
from app.records.documents import Document, fields_of
from app.records.salvage import Fields, describe

log = structlog.get_logger()

_RETRY_AFTER = 5.0
# How long a record of the service's own may lack its first status, so that a repeated request can complete it.
ACCEPTANCE_PATIENCE = 300.0


class AuthorUnchecked(Forbidden):
    code, title = "author-unchecked", "Nobody checked the rights of its author"


class _Observed(Wire, frozen=True):
    observed_generation: int = 0


class Intake:
    def __init__(
        self, service: MaintenanceService, client: KubeClient, events: Events, max_unfinished: int
    ) -> None:
        self._service = service
        self._store = service.store
        self._client = client
        self._events = events
        self._max_unfinished = max_unfinished
        self._first_seen: dict[str, float] = {}  # by UID, of our own records that lack their first status

    async def run(self) -> None:
        changed, documents = Signal(), self._store.documents
        settled: dict[str, Document] = {}
        with documents.subscribed(changed, changed):
            while True:
                await documents.until(lambda: documents.fresh)
                before, settled, pause = settled, {}, None
                for document in sorted(documents, key=lambda each: each.created_at):
                    try:
                        with contextlib.suppress(NotFound):
                            if before.get(document.name) is document or await self._settle(document):
                                settled[document.name] = document
                    except KubeError as error:
                        log.warning("could not take a maintenance in", name=document.name, why=str(error))
                    if document.name not in settled:
                        pause = _RETRY_AFTER
                unsettled = {each.uid for each in documents if each.name not in settled}
                self._first_seen = {uid: at for uid, at in self._first_seen.items() if uid in unsettled}
                await self._store.clock.wait(changed, pause)

    async def _settle(self, document: Document) -> bool:
        """Return False if it must be looked at again even if it does not change."""
        if installation_of(document):
            if self._store.owns(document) and _observed(document) != document.generation:
                await self._store.amend(document.name, lambda _: {}, self._client)
            return True
        if has_own_name(document):
            # From our first sight of it, because the API server's clock may be behind ours.
            now = self._store.clock.monotonic()
            if now < self._first_seen.setdefault(document.uid, now) + ACCEPTANCE_PATIENCE:
                return False
            why = "Its name has the form of Caretaker's own, but no request for it was completed. Ask again."
            await self._end(document, Invalid(why), applied=False)
        elif self._store.owns(document):
            return await self._take_in(document)
        return True

    async def _take_in(self, document: Document) -> bool:
        if self._store.is_called_off(self._store.read(document)):
            await self._end(document, None)
            return True
        try:
            if (why_not_yet := self._why_not_yet()) is None:
                maintenance = await self._accept(document)
        except (KubeError, Unavailable) as error:
            why_not_yet = f"It cannot be checked yet: {error}"
        except ProblemError as error:
            await self._end(document, error)
            return True
        if why_not_yet is None:
            await self._write(document, self._store.acceptance(maintenance))
            return True
        said = (fields_of(document.status) or {}).get("waitingFor")
        if said != why_not_yet or _observed(document) != document.generation:
            await self._write(document, {"waitingFor": why_not_yet})
        return False

    def _why_not_yet(self) -> str | None:
        most = self._max_unfinished
        if sum(each.accepted for each in self._store.unfinished.values()) >= most:
            return f"{most} maintenances are unfinished. It is accepted when one of them has ended."
        return None

    async def _accept(self, document: Document) -> Maintenance:
        try:
            request = MaintenanceRequest.model_validate(fields_of(document.spec))
        except ValidationError as error:
            raise Invalid(describe(error)) from None
        maintenance = await self._service.build(document.name, request, AUTHOR)
        if (rights := request.further_rights()) and (
            why := await why_unchecked(self._client, document.created_at)
        ):
            raise AuthorUnchecked(
                f"It needs the right to {' and to '.join(map(str, rights))}. Nobody checked that its author has "
                f"that, because {why}. Once the policy is in force, delete it and apply it again."
            )
        return maintenance.model_copy(update={"applied": True, "created_at": document.created_at})

    async def _end(self, document: Document, error: ProblemError | None, *, applied: bool = True) -> None:
        """End one that never began: as failed, or as cancelled if there is no error."""
        outcome, author = "failed" if error else "cancelled", AUTHOR if applied else "unknown"
        ending = {
            "installation": self._store.namespace,
            "requestedBy": author,
            "applied": applied,
            "state": outcome,
            "error": error and error.problem.model_dump(mode="json"),
            "finishedAt": self._store.clock.now(),
            "waitingFor": None,
        }
        if await self._write(document, ending):
            reason = error.problem.detail if error else ""
            subject = {"kind": "Maintenance", "namespace": "", "name": document.name, "uid": document.uid}
            actor = Actor(self._events, author, self._store.noun, document.name)
            actor.report("finish", **subject, reason=reason, outcome=outcome, seconds=0.0)
            log.info("operation ended", operation=document.name, state=outcome, error=reason or None)

    async def _write(self, document: Document, fields: Fields) -> bool:
        """Only to the very object that was judged: another may have been applied under its name meanwhile."""

        def change(latest: Document) -> Fields | None:
            return fields if latest.uid == document.uid and not installation_of(latest) else None

        written = await self._store.amend(document.name, change, self._client)
        return written.uid == document.uid and installation_of(written) == self._store.namespace


def _observed(document: Document) -> int:
    return msgspec.json.decode(document.status, type=_Observed).observed_generation
