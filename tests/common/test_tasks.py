import asyncio

import pytest

from app.common.tasks import Tasks, for_each, unless


async def test_supervised_work_is_restarted_and_stopped_with_its_owner():
    attempts, again = [], asyncio.Event()

    async def work():
        attempts.append(1)
        if len(attempts) == 1:
            raise RuntimeError("a bug")
        again.set()
        await asyncio.Future()

    async with Tasks() as tasks:
        task = tasks.supervise("work", work)
        await again.wait()
    assert task.cancelled()


async def test_an_interruption_cancels_the_work():
    never = asyncio.Future()
    assert await unless(asyncio.sleep(0), never) is None
    assert never.cancelled()
    assert await unless(asyncio.Future(), asyncio.sleep(0, "done")) == "done"


async def test_the_first_error_stops_every_worker():
    begun = []

    async def work(item):
        begun.append(item)
        if item == 2:
            raise KeyError(item)
        await asyncio.Future()

    with pytest.raises(KeyError):
        await for_each(range(100), work, at_once=3)
    assert begun == [0, 1, 2]
