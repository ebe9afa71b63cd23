"""Lets a store's listeners see the whole object behind a change, which the store itself never holds."""

import contextlib
from collections.abc import Iterator


class Feed:
    def __init__(self) -> None:
        self.readers = 0  # while there are any, each new watch asks for whole objects
        self.event: bytes | None = None  # the watch's line, while listeners hear of it and if it is whole

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        self.readers += 1
        try:
            yield
        finally:
            self.readers -= 1
