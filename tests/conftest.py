"""Fixtures for every test. docs/changing/sandbox.md describes them."""

import asyncio
import gc
import inspect
import os
import signal
import ssl

import pytest
import structlog

from app.sandbox.control_plane import Sandbox
from tests.support import waiting
from tests.support.clock import SkippingClock
from tests.support.cluster import Cluster
from tests.support.proxy import FaultProxy
from tests.support.receivers import loopback_receivers
from tests.support.service import Services
from tests.support.webhook import EvictionWebhook

collect_ignore = ["e2e"]  # `make e2e` runs it

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The suite is short of CPU and not of memory, so both Go and Python collect their garbage less often.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMEMLIMIT", "900MiB")
gc.set_threshold(20_000)

# The default traceback shows every local variable, and takes seconds to draw.
_PLAIN = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
structlog.configure([*structlog.get_config()["processors"][:-1], _PLAIN])


def _context_with_a_quick_curve(cls, protocol=None, *args, **options):
    """A test opens dozens of loopback connections, and a system that prefers P-384 takes four times as long.

    This reaches only the clients in the tests' own process. A spawned service keeps the system's choice.
    """
    context = _new_context(cls, protocol, *args, **options)
    if protocol == ssl.PROTOCOL_TLS_CLIENT:
        context.set_ecdh_curve("prime256v1")
    return context


_new_context, ssl.SSLContext.__new__ = ssl.SSLContext.__new__, _context_with_a_quick_curve


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imported modules stay for good, so the garbage collector need never go through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.cluster)


@pytest.fixture(autouse=True)
def _check_async_tests(request):
    # Being autouse, this is set up before the test's other fixtures and so torn down after them.
    if inspect.iscoroutinefunction(request.function):
        request.getfixturevalue("_no_leaked_tasks")


@pytest.fixture
async def _no_leaked_tasks():
    yield
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    if tasks:
        _, leaked = await asyncio.wait(tasks, timeout=3)
        if leaked:
            pytest.fail("Leaked tasks:\n" + "\n".join(map(repr, leaked)), pytrace=False)


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox(start_seconds=0.05, stop_seconds=0.05) as sandbox:
        yield sandbox


@pytest.fixture
def eventually():
    return waiting.eventually


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
async def cluster(sandbox):
    async with Cluster(sandbox) as cluster:
        yield cluster


@pytest.fixture
async def proxy(sandbox):
    async with FaultProxy(sandbox) as proxy:
        yield proxy


@pytest.fixture
async def webhook(cluster):
    async with EvictionWebhook(cluster) as webhook:
        yield webhook


@pytest.fixture
async def receivers(monkeypatch):
    async with loopback_receivers(monkeypatch) as receivers:
        yield receivers


@pytest.fixture
async def _services(cluster, proxy, tmp_path):
    # Depends on the proxy so that it outlives the services, whatever order a test names them in.
    async with Services(cluster, tmp_path) as services:
        yield services
        proxy.heal()


@pytest.fixture
def serve(_services):
    return _services.serve


@pytest.fixture
def spawn(_services):
    return _services.spawn


@pytest.fixture
async def api(serve):
    return await serve()
