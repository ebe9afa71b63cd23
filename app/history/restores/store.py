"""Restores as stored operations, which the service can start without."""

from app.cache.cache import Cache
from app.common.clock import Clock
from app.history.restores.models import Restore, RestoresOff
from app.kube.client import KubeClient
from app.kube.resources import own_resource
from app.operations import stored
from app.operations.store import OperationStore
from app.records.documents import documents
from app.settings import Settings

RESTORES = own_resource("restores", "Restore")


class RestoreStore(OperationStore[Restore]):
    def __init__(self, client: KubeClient, cache: Cache, settings: Settings, clock: Clock) -> None:
        self._watch = cache.watch_if_allowed(documents(RESTORES, settings.namespace))
        super().__init__(Restore, self._watch.eventual, client, settings.max_unfinished_operations, clock)

    @property
    def off(self) -> str | None:
        why = self._watch.refusal
        return why and f"Restores need their CRD, and the right to list {RESTORES.name}: {why}"

    def if_on(self) -> "RestoreStore":
        if self.off:
            raise RestoresOff(self.off)
        return self

    async def _put_new(self, operation: Restore) -> None:
        spec = stored.spec_of(operation)
        if operation.caller:
            spec["caller"] = operation.caller.model_dump(exclude_defaults=True)
        await self.records.put(operation.id, None, spec=spec, status=stored.status_of(operation))
