"""What the history needs of a store, and the names of its batches."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

Shelf = Literal["entries", "saved"]  # the journal's batches, and the archive's


class Missing(Exception):
    """The store has no such batch."""


class Unreadable(Exception):
    """The batch is there, but damaged, of a later format, or encrypted with a key that is not given."""


class Name(NamedTuple):
    """It says enough that a list of names shows what has expired, and whose room is used."""

    shelf: Shelf
    last: int  # batches are numbered in the order in which they were begun
    first: int  # less than `last` in a batch that was merged from several
    time: int  # in Unix seconds: when entries were begun, or until when saved objects must be kept
    share: int  # a hash of the namespace that it is charged to, or 0
    tag: int  # random, so that two leaders never write the same batch

    def __str__(self) -> str:
        return "-".join([self.shelf, *(f"{number:08x}" for number in self[1:])])

    @classmethod
    def parse(cls, text: str) -> "Name | None":
        match text.split("-"):
            case [("entries" | "saved") as shelf, *numbers] if len(numbers) == 5:
                try:
                    return cls(shelf, *(int(number, 16) for number in numbers))
                except ValueError:
                    return None
        return None


class Listed(NamedTuple):
    size: int
    version: str  # it changes with each write


class BatchStore(ABC):
    """Each method raises `StoreFailed` if the store does not answer, and `HistoryOff` without the right to it."""

    refusal: str | None = None  # what the store said, while it denies a right

    @abstractmethod
    async def list(self, shelf: Shelf | None = None) -> dict[Name, Listed]: ...

    @abstractmethod
    async def read(self, name: Name) -> bytes:
        """Raises `Missing` or `Unreadable`."""

    @abstractmethod
    async def write(self, name: Name, data: bytes, *, exists: bool) -> None:
        """A reader sees all of it or none. Only a batch of less than 900 kB may be written twice."""

    @abstractmethod
    async def delete(self, name: Name) -> None:
        """It must have been in the last list of all shelves."""
