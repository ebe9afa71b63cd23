"""What the parts of one running drain share."""

from dataclasses import dataclass

from app.drain.cluster import Cluster
from app.drain.models import Drain, DrainRequest
from app.drain.node.evict import Evictor
from app.drain.report import Report
from app.drain.rollback import Rollback
from app.drain.shared import Shared
from app.drain.surge.scaling import Scaler
from app.events.event import Actor
from app.kube.client import KubeClient
from app.operations.run import Run


@dataclass(frozen=True)
class DrainContext:
    run: Run[Drain]
    report: Report
    actor: Actor
    client: KubeClient
    cluster: Cluster
    evictor: Evictor
    scaler: Scaler
    rollback: Rollback
    shared: Shared
    own_pod: str
    node_names: frozenset[str]

    @property
    def request(self) -> DrainRequest:
        return self.run.operation.request
