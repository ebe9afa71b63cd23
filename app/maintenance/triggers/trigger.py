"""One trigger. Every replica follows its nodes, and the leader starts the maintenances."""

import secrets
from collections.abc import Sequence

import msgspec
import structlog

from app.cache import live
from app.cache.cache import require_fresh, staleness
from app.cache.records.nodes import Node
from app.cache.store import Store
from app.common.metrics import Metrics
from app.common.problems import ProblemError
from app.common.tasks import Signal, for_each
from app.drain.cordon import Patch, change_node
from app.events.event import Actor, Events
from app.kube.client import KubeClient
from app.kube.errors import KubeError
from app.maintenance.service import MaintenanceService
from app.maintenance.triggers.episodes import Decision, Episode, Sighting, Step, decide, episode_of, note_key
from app.maintenance.triggers.models import STAGES, TriggerConfig, TriggerNode, TriggerView
from app.operations.store import KeyReused

log = structlog.get_logger()

_RETRY_AFTER = 5.0
_MOST_SHOWN = 500


class Trigger:
    def __init__(
        self,
        config: TriggerConfig,
        nodes: Store[Node],
        maintenances: MaintenanceService,
        client: KubeClient,
        events: Events,
        read_only: bool,
    ) -> None:
        self.config = config
        self._nodes = nodes
        self._maintenances = maintenances
        self._store = maintenances.store
        self._clock = self._store.clock
        self._client = client
        self._actor = Actor(events, f"trigger:{config.name}", "trigger")
        self._read_only = read_only
        self._sightings: dict[str, Sighting] = {}  # the nodes that match or are in an episode
        self._reported: set[str] = set()
        self._changed = Signal()
        nodes.follow(self._on_node)

    def decide(self) -> Decision:
        unfinished = {
            name: maintenance.id
            for maintenance in self._store.unfinished.values()
            if maintenance.trigger == self.config.name
            for name in maintenance.request.nodes or ()
        }
        return decide(
            self.config,
            self._sightings.values(),
            len(self._nodes),
            unfinished,
            self._clock.now(),
            self._obstacle(),
        )

    async def view(self) -> TriggerView:
        await require_fresh(self._nodes)
        config, decision = self.config, self.decide()
        steps = sorted(decision.steps, key=lambda step: step.sighting.node.name)[:_MOST_SHOWN]
        return TriggerView(
            name=config.name,
            armed=config.armed,
            when=config.when,
            max_nodes=config.max_nodes,
            halted=decision.halt is not None,
            halt_reason=decision.halt,
            matching=decision.matching,
            out=decision.out,
            nodes=[
                TriggerNode(
                    name=node.name,
                    state=stage,
                    matching_since=since,
                    maintenance=episode.maintenance if episode else None,
                    message=message,
                )
                for (node, since, episode), stage, message, *_ in steps
            ],
        )

    async def on_duty(self) -> None:
        changed, halted = self._changed, False
        with (
            self._nodes.subscribed(lambda *_: None, changed),
            self._store.documents.subscribed(changed, changed),
        ):
            while True:
                decision = self.decide()
                if decision.halt and decision.matching and not halted:
                    log.warning("a trigger is halted", trigger=self.config.name, why=decision.halt)
                halted = bool(decision.halt and decision.matching)
                self._report_unarmed(decision)
                pauses = [self._clock.seconds_until(s.look_again) for s in decision.steps if s.look_again]
                if (
                    self.config.armed
                    and not self._obstacle()
                    and (work := [s for s in decision.steps if s.do])
                ):
                    # With a deadline, a late start costs more than one node too many.
                    if not self.config.urgent and any(step.do == "start" for step in work):
                        work = await self._work_by_current_cache()
                    await for_each(work, self._carry_out, at_once=8)
                    pauses.append(_RETRY_AFTER)
                await self._clock.wait(changed, min(pauses, default=None))

    async def _work_by_current_cache(self) -> list[Step]:
        """A maintenance that the cache lacks would not count towards `maxNodes`."""
        try:
            is_current = await live.has_caught_up(self._client, self._store.documents, None)
            why = "the cache of maintenances is behind the API server"
        except KubeError as error:
            is_current, why = False, str(error)
        if not is_current:
            log.warning("a trigger will try again", trigger=self.config.name, why=why)
        steps = [] if self._obstacle() else self.decide().steps
        return [step for step in steps if step.do and (is_current or step.do != "start")]

    def _obstacle(self) -> str | None:
        if not self.config.armed:
            return None
        if self._read_only:
            return "The service is read-only."
        if why := self._store.off or staleness(self._nodes, self._store.documents):
            return f"No maintenance can be started: {why}"
        return None

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        before = self._sightings.pop(old.name, None) if old else None
        if new:
            first_seen = (before and before.since) or self._clock.now()
            since = None if new.unreadable else self.config.when.matching_since(new, first_seen)
            episode = episode_of(new, self.config.name)
            if since or episode:
                self._sightings[new.name] = Sighting(new, since, episode)
        # A node that joins or leaves changes the share that matches.
        if before or not (old and new) or new.name in self._sightings:
            self._changed()

    def _report_unarmed(self, decision: Decision) -> None:
        due = {
            step.sighting.node.uid: step.sighting.node for step in decision.steps if step.stage == "reported"
        }
        for uid in due.keys() - self._reported:
            self._report(due[uid], "reported", None)
        self._reported = set(due)

    async def _carry_out(self, step: Step) -> None:
        node, _, episode = step.sighting
        try:
            if step.do == "note":
                await self._note(node, episode, step.note)
            elif episode:
                await self._start(node, episode)
            elif await self._note(node, None, opened := Episode(secrets.token_hex(6))):
                await self._start(node, opened)
        except KubeError as error:
            log.warning("a trigger will try again", trigger=self.config.name, node=node.name, why=str(error))

    async def _start(self, node: Node, episode: Episode) -> None:
        request, key = self.config.request_for(node.name), f"{node.uid} {episode.id}"
        self._client.check_fences()
        try:
            started = await self._maintenances.start(
                request, self._actor.requested_by, key, trigger=self.config.name
            )
        except KeyReused:  # it was started, and the configuration has changed since
            note = Episode(episode.id, "unknown")
        except ProblemError as error:
            # ASCII and short, so that the cache holds the note whole.
            why = error.problem.detail.encode("ascii", "replace").decode()[:200]
            note = Episode(episode.id, refusal=f"Its maintenance was refused, and is tried again: {why}")
        else:
            # A record that was only half stored is given up and never runs, so a new key is needed.
            note = Episode(episode.id, started.id) if started.accepted else Episode(secrets.token_hex(6))
            if not started.replayed:
                self._report(node, "started", started.id)
        if note != episode:
            await self._note(node, episode, note)

    async def _note(self, seen: Node, old: Episode | None, new: Episode | None) -> bool:
        """Replace the node's note, and return whether it then is `new`. Only `old` is ever replaced."""
        name = self.config.name

        def patch(node: Node) -> Patch | None:
            if node.uid != seen.uid or episode_of(node, name) != old:
                return None
            if old is None and new and not new.maintenance and not self._matches(node):
                return None  # the cache was behind
            if new is None and node.resource_version != seen.resource_version:
                return None  # it may have matched again meanwhile
            return {"metadata": {"annotations": {note_key(name): new and msgspec.json.encode(new).decode()}}}

        node = await change_node(self._client, seen.name, patch, seen)
        if node:
            await self._nodes.until_seen(node)
        return node is not None and episode_of(node, name) == new

    def _matches(self, node: Node) -> bool:
        return self.config.when.matching_since(node, self._clock.now()) is not None

    def _report(self, node: Node, outcome: str, maintenance: str | None) -> None:
        name = self.config.name
        log.info("a node has set off a trigger", trigger=name, node=node.name, maintenance=maintenance)
        msgspec.structs.replace(self._actor, operation=maintenance).report(
            "trigger", kind="Node", namespace="", name=node.name, uid=node.uid, reason=name, outcome=outcome
        )


def add_metrics(triggers: Sequence[Trigger], metrics: Metrics) -> None:
    for trigger in triggers:
        metrics.trigger_episodes.labels(
            trigger.config.name, "started" if trigger.config.armed else "reported"
        )

    def nodes() -> list[tuple[list[str], float]]:
        return [
            ([trigger.config.name, stage], sum(step.stage == stage for step in steps))
            for trigger in triggers
            for steps in [trigger.decide().steps]
            for stage in STAGES
        ]

    metrics.computed(
        "trigger_nodes", "Nodes that match a trigger or are in an episode.", ["trigger", "state"], nodes
    )
    metrics.computed(
        "trigger_halted",
        "Whether a trigger can start nothing.",
        ["trigger"],
        lambda: [([trigger.config.name], trigger.decide().halt is not None) for trigger in triggers],
    )
