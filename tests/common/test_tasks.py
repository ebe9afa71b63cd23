import asyncio
import contextlib
import gc

import pytest

from app.common.logs import report_loop_error
from app.common.tasks import Moment, Tasks, for_each, uninterrupted, unless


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


async def test_supervised_work_that_meets_a_stray_cancellation_is_restarted():
    abandoned, again = [asyncio.Future()], asyncio.Event()
    abandoned[0].cancel()

    async def work():
        if abandoned:
            await abandoned.pop()
        again.set()
        await asyncio.Future()

    async with Tasks() as tasks, asyncio.timeout(20):
        tasks.supervise("work", work)
        await again.wait()


async def fail_when_stopped(begun):
    begun.set()
    try:
        await asyncio.Future()
    finally:
        raise KeyError("in the clean-up")


@pytest.mark.parametrize("owner", ["supervisor", "for_each"])
async def test_an_error_in_the_clean_up_does_not_undo_a_stop(owner):
    begun = asyncio.Event()
    async with Tasks() as tasks:
        if owner == "supervisor":
            task = tasks.supervise("work", lambda: fail_when_stopped(begun))
        else:
            task = tasks.spawn("work", for_each([begun], fail_when_stopped, at_once=1))
        await begun.wait()
        task.cancel()
        await asyncio.wait([task], timeout=20)
        assert task.cancelled()


async def test_a_task_that_outlives_its_cancellation_is_cancelled_again():
    begun = asyncio.Event()

    async def retrying():
        with pytest.raises(KeyError):
            await fail_when_stopped(begun)
        await asyncio.Future()

    async with Tasks(cancel_again_after=0.01) as tasks:
        task = tasks.spawn("work", retrying())
        await begun.wait()
    assert task.cancelled()


async def test_an_interruption_that_fails_is_not_taken_for_one_that_came():
    broken = asyncio.Future()
    broken.set_exception(KeyError("a bug"))
    with pytest.raises(KeyError):
        await unless(broken, asyncio.Future())


@pytest.mark.parametrize(
    ("message", "error", "is_logged"),
    [
        (
            "Fatal error on SSL protocol",
            RuntimeError("unable to write to <TCPTransport>; the handler is closed"),
            False,
        ),
        ("Fatal error on SSL protocol", RuntimeError("another cause"), True),
        ("Exception in callback", RuntimeError("the handler is closed"), True),
    ],
)
async def test_a_reset_tls_connection_is_no_crash_and_other_errors_of_the_loop_are(
    message, error, is_logged, caplog
):
    report_loop_error(asyncio.get_running_loop(), {"message": message, "exception": error})
    assert (message in caplog.text) == is_logged


async def test_a_moment_passes_with_the_shortest_wait_and_not_before():
    moment = Moment()
    async with asyncio.Semaphore(1):  # free, so it does not wait
        assert not moment.has_passed

    await asyncio.sleep(0)

    assert moment.has_passed


@pytest.mark.parametrize(
    "own",
    [
        lambda work: uninterrupted(work()),
        lambda work: unless(asyncio.Event().wait(), work()),
        lambda work: for_each([1], lambda _: work(), at_once=1),
    ],
    ids=["uninterrupted", "unless", "for_each"],
)
async def test_work_that_fails_while_its_owner_is_cancelled_again_logs_no_crash(own):
    crashes, begun, may_fail = [], asyncio.Event(), asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: crashes.append(context["message"]))

    async def work():
        begun.set()
        while not may_fail.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await may_fail.wait()
        raise RuntimeError("refused")

    owner = asyncio.create_task(own(work))
    await begun.wait()
    for _ in range(5):
        owner.cancel()
        await asyncio.sleep(0)
    may_fail.set()
    await asyncio.wait([owner])
    assert owner.cancelled()
    del owner
    await asyncio.sleep(0)
    gc.collect()

    assert crashes == []
