from abc import ABC, abstractmethod


class Stream(ABC):
    """One feature's work, which goes on in rounds until the run ends."""

    def __init__(self, features):
        self.cluster = features.cluster
        self.caller = features.caller
        self.observer = features.observer
        self.ledger = features.ledger
        self.webhook = features.webhook

    @abstractmethod
    async def prepare(self):
        """Sets its scene, before the first fault."""

    def config(self):
        """Its part of the service's configuration."""
        return {}

    @abstractmethod
    async def round(self, number, chance): ...
