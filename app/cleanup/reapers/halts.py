"""Telling that a reaper is halted."""

from collections.abc import Iterator, Mapping

from app.cleanup.reapers.reaper import Reaper
from app.events.event import Event
from app.events.notify.facts import Ending, Fact

_SETTLES_IN = 10.0  # a reaper at a limit may do a little, and halt again
_MAY_BE_STARTING = 60.0  # policies are read some time after a start


class HaltedReapers:
    topic = "reaperHalted"

    def __init__(self, reapers: Mapping[str, Reaper]) -> None:
        self._reapers = reapers

    def current(self) -> Iterator[Event]:
        for name, reaper in self._reapers.items():
            if not reaper.is_starting and (why := reaper.why_halted):
                yield Event(
                    action="halt",
                    requested_by=f"reaper:{name}",
                    operation=None,
                    rule=reaper.config.rule.type,
                    kind="Reaper",
                    namespace=(reaper.policy and reaper.policy.namespace) or "",
                    name=reaper.policy.name if reaper.policy else name,
                    uid="",
                    reason="",
                    outcome="halted",
                    details={"message": why},
                )

    def ending(self, fact: Fact) -> Ending | None:
        if (reaper := self._reapers.get(fact.reaper)) is None:
            return Ending("It has been removed.", _MAY_BE_STARTING)
        return (
            None if reaper.is_starting or reaper.why_halted else Ending("It is at work again.", _SETTLES_IN)
        )
