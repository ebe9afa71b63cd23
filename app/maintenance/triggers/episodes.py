"""Decides what a trigger does for each node. An episode is noted on its node, so it outlasts every record."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from app.cache.records.base import Time
from app.cache.records.nodes import Node
from app.common.times import after, format_time
from app.kube.resources import GROUP
from app.maintenance.triggers.models import NodeStage, TriggerConfig

FEWEST_FOR_HALT = 6


class Episode(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    id: str  # noted before the maintenance is stored, and part of its idempotency key
    maintenance: str | None = None
    refusal: str | None = None  # why the maintenance could not be stored
    clear_since: Time | None = None


def note_key(trigger: str) -> str:
    return f"trigger.{GROUP}/{trigger}"


def episode_of(node: Node, trigger: str) -> Episode | None:
    if (note := node.annotations.get(note_key(trigger))) is None:
        return None
    try:
        return msgspec.json.decode(note, type=Episode)
    except msgspec.DecodeError:  # it may stand for a maintenance that has run, so none is started
        return Episode("unreadable", maintenance="unknown")


class Sighting(NamedTuple):
    node: Node
    since: datetime | None  # None if it does not match
    episode: Episode | None


class Step(NamedTuple):
    sighting: Sighting
    stage: NodeStage
    message: str
    do: Literal["start", "note"] | None = None
    note: Episode | None = None  # for "note"; None ends the episode
    look_again: datetime | None = None


class Decision(NamedTuple):
    steps: list[Step]
    matching: int
    out: int
    halt: str | None


def decide(
    config: TriggerConfig,
    sightings: Iterable[Sighting],
    total: int,
    unfinished: Mapping[str, str],
    now: datetime,
    obstacle: str | None = None,
) -> Decision:
    """`unfinished` has this trigger's running maintenances by node. `obstacle` says why nothing can start."""
    longest_first = sorted(sightings, key=lambda each: (each.since or now, each.node.name))
    matching = sum(each.since is not None for each in longest_first)
    out = {*unfinished, *(each.node.name for each in longest_first if each.episode and each.node.cordoned)}
    halt = obstacle
    if not halt and not config.urgent and total >= FEWEST_FOR_HALT and 3 * matching > total:
        halt = f"{matching} of {total} nodes match, which is over a third, so the fault is likely elsewhere."
    steps, taken = [], set(out)
    for sighting in longest_first:
        name = sighting.node.name
        step = _follow_episode(config, sighting, unfinished.get(name), now) or _await_match(
            config, sighting, now
        )
        if step:
            steps.append(step)
        elif not config.armed:
            steps.append(Step(sighting, "reported", "The trigger is not armed, so it only reports."))
        elif halt:
            steps.append(Step(sighting, "waiting", halt))
        elif len(taken - {name}) >= config.max_nodes:
            others = ", ".join(sorted(taken - {name})[:5])
            steps.append(
                Step(sighting, "waiting", f"maxNodes is {config.max_nodes}. These are out: {others}.")
            )
        else:
            taken.add(name)
            refusal = sighting.episode and sighting.episode.refusal
            steps.append(Step(sighting, "waiting", refusal or "Its maintenance is being started.", "start"))
    return Decision(steps, matching, len(out), halt)


def _follow_episode(
    config: TriggerConfig, sighting: Sighting, running: str | None, now: datetime
) -> Step | None:
    """None if the node matches and has had no maintenance for it."""
    node, since, episode = sighting
    if running and (episode is None or episode.maintenance != running):
        # A leader stopped between storing the maintenance and noting it, or somebody removed the note.
        note = Episode(episode.id if episode else running, running)
        return Step(sighting, "started", "Its maintenance is under way.", "note", note)
    if episode is None:
        return None
    ends = episode.clear_since and after(episode.clear_since, config.clear_for)
    if ends and ends <= min(since or now, now):
        return Step(sighting, "clearing", "The episode has ended.", "note", None)
    if since is None and not (running or node.cordoned or node.unreadable):
        if ends:
            message = f"The episode ends at {format_time(ends)}, unless the node matches again."
            return Step(sighting, "clearing", message, look_again=ends)
        note = msgspec.structs.replace(episode, clear_since=now)
        return Step(sighting, "clearing", "The node has stopped matching.", "note", note)
    if ends:
        note = msgspec.structs.replace(episode, clear_since=None)
        return Step(sighting, "started", "The episode goes on.", "note", note)
    if running:
        return Step(sighting, "started", "Its maintenance is under way.")
    if episode.maintenance or since is None:
        return Step(
            sighting,
            "started",
            "No other maintenance starts until the node is uncordoned and has stopped matching.",
        )
    return None


def _await_match(config: TriggerConfig, sighting: Sighting, now: datetime) -> Step | None:
    """None once it has matched for long enough. With no `for`, a node whose clock is ahead is not kept waiting."""
    due = after(sighting.since or now, config.when.lasting)
    if config.when.lasting and due > now:
        return Step(sighting, "pending", f"It must match until {format_time(due)}.", look_again=due)
    return None
