"""The records of the Compositions and Synthesizers of Azure's eno."""

from app.cache.records.base import Record, Time, Wire, WireObject


class Synthesis(Wire, frozen=True):
    uuid: str = ""
    initialized: Time | None = None
    canceled: str | bool | None = None  # a time; only that it is set matters


class Composition(Record, frozen=True):
    synthesizer: str
    in_flight: Synthesis | None
    current: Synthesis | None


class _Reference(Wire, frozen=True):
    name: str = ""


class _CompositionSpec(Wire, frozen=True):
    synthesizer: _Reference = _Reference()


class _CompositionStatus(Wire, frozen=True):
    in_flight_synthesis: Synthesis | None = None
    current_synthesis: Synthesis | None = None


class WireComposition(WireObject[Composition], frozen=True):
    spec: _CompositionSpec = _CompositionSpec()
    status: _CompositionStatus = _CompositionStatus()

    def compact(self) -> Composition:
        status = self.status
        return Composition(
            *self.common(), self.spec.synthesizer.name, status.in_flight_synthesis, status.current_synthesis
        )


class Synthesizer(Record, frozen=True):
    image: str


class _SynthesizerSpec(Wire, frozen=True):
    image: str = ""


class WireSynthesizer(WireObject[Synthesizer], frozen=True):
    spec: _SynthesizerSpec = _SynthesizerSpec()

    def compact(self) -> Synthesizer:
        return Synthesizer(*self.common(), self.spec.image)
