"""Starts and stops the service."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass

import structlog
import uvloop
from pydantic import ValidationError

from app import __version__
from app.api import server
from app.api.factory import create_app
from app.api.services import Services
from app.apps.external.prober import Connector
from app.assembly import Assembly
from app.cloud import providers
from app.common.clock import Clock
from app.common.logs import configure_logging, report_loop_error
from app.common.models import explain
from app.common.problems import StartupError
from app.common.tasks import Tasks
from app.config import load_config
from app.kube.credentials import Credentials
from app.kube.transport import Transport
from app.maintenance.actions.webhook import require_secrets
from app.settings import Settings, misspelt

log = structlog.get_logger()


@dataclass(frozen=True)
class Service:
    url: str
    services: Services
    started: asyncio.Task[StartupError | None]  # ends once the namespace and CRDs exist, or cannot be made


@contextlib.asynccontextmanager
async def running(
    settings: Settings, connector: Connector | None = None, clock: Clock | None = None
) -> AsyncIterator[Service]:
    """Run the service in the current event loop. `connector` is how probes reach the network."""
    config = load_config(settings.config)
    require_secrets(config.actions)
    credentials = await Credentials.find(settings.kubeconfig, settings.kube_strict_tls)
    # Unwinding stops the workers and releases the lease first, then HTTP, the watches and the connections.
    async with contextlib.AsyncExitStack() as stack:
        cloud = providers.connect(config.cloud) if config.cloud else None
        if cloud:
            stack.push_async_callback(cloud.close)
        transport, lease_transport = Transport(credentials), Transport(credentials)
        stack.push_async_callback(transport.close)
        stack.push_async_callback(lease_transport.close)
        tasks = await stack.enter_async_context(Tasks())
        assembly = Assembly(settings, transport, lease_transport, tasks, clock or Clock())
        services = assembly.services(config, credentials.server, cloud, connector or Connector())
        web_app = create_app(services)
        listener = stack.enter_context(server.listen(settings))  # only now, so that no caller is kept waiting
        await stack.enter_async_context(
            server.serving(web_app, listener, settings, services.capacity, services.streams)
        )
        stack.push_async_callback(assembly.finalizers.after_stopping)
        workers = await stack.enter_async_context(Tasks())
        stack.push_async_callback(assembly.finalizers.before_stopping)
        stack.push_async_callback(assembly.history.recorder.flush)
        url = server.url_of(listener, settings)
        log.info(
            "serving",
            url=url,
            version=__version__,
            cluster=credentials.server,
            credentials=credentials.source,
            read_only=settings.read_only,
        )
        yield Service(url, services, workers.spawn("start-up", assembly.start(workers)))


async def _serve_until_signal(settings: Settings) -> None:
    asyncio.get_running_loop().set_exception_handler(report_loop_error)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(settings) as service, Tasks() as tasks:
        gc.freeze()  # what start-up built stays for good, and would make each full collection a long pause
        gc.set_threshold(
            5000
        )  # nearly everything is freed by its count of references, so looking often is waste
        stopped = tasks.spawn("signal", stop.wait())
        await asyncio.wait([stopped, service.started], return_when=asyncio.FIRST_COMPLETED)
        if service.started.done() and (error := service.started.result()):
            raise error
        await stopped
        log.info("stopping")


def serve() -> int:
    """Run the service from the environment's settings, and return the exit status."""
    if near_misses := misspelt(os.environ):
        for written, meant in near_misses.items():
            print(f"caretaker: {written} is not a setting; the nearest one is {meant}", file=sys.stderr)
        return 2
    try:
        settings = Settings()
    except ValidationError as error:
        for detail in error.errors():
            place, message = explain(detail)
            print(
                f"caretaker: {f'CARETAKER_{place.upper()}: ' if detail['loc'] else ''}{message}",
                file=sys.stderr,
            )
        return 2
    configure_logging(settings.log_level, settings.log_format)
    try:
        uvloop.run(_serve_until_signal(settings))
    except StartupError as error:
        print(f"caretaker: {error}", file=sys.stderr)
        return 1
    return 0
