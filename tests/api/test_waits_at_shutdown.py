import asyncio

from app.api.capacity import Capacity
from app.api.streams import Streams


async def test_a_wait_that_begins_during_shutdown_ends_at_once():
    streams, never = Streams(Capacity(100, 20)), asyncio.Event()
    streams.end_all()

    async def wait():
        async with streams.until_shutdown():
            await never.wait()
        return "ended"

    assert await asyncio.wait_for(wait(), 10) == "ended"
