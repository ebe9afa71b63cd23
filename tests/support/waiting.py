import asyncio
import inspect
import time


async def patiently(send, *arguments, **options):
    """Repeats a request while it gets a 503 with Retry-After, as a caller should. Returns the first other answer."""

    async def answered():
        answer = await send(*arguments, **options)
        assert not (answer.status_code == 503 and "Retry-After" in answer.headers), answer.text
        return answer

    return await eventually(answered)


async def eventually(check, *, timeout=45, message=None):
    """Calls `check`, plain or async, until it returns something true, and returns that.

    A failed assertion inside it counts as "not yet". A check that only asserts must end in `return True`.
    """
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        result = failure = None
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
        except AssertionError as error:
            result, failure = None, error
        if result:
            return result
        if time.monotonic() > deadline:
            subject = message or getattr(check, "__qualname__", check)
            raise AssertionError(
                f"Waited {timeout} s for {subject}; last: {failure or result!r}"
            ) from failure
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.2)
