"""From a kubeconfig to a connection: chooses between the installed service and local mode, and says which."""

import contextlib
import dataclasses
import gc
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import httpx
import structlog

from app.cli.client import Connection
from app.cli.cluster.finding import ask, find_service
from app.cli.cluster.flags import ClusterFlags
from app.cli.cluster.remote import AccountToken, OwnToken, reaching
from app.cli.cluster.tunnel import LOGIN_REFUSED
from app.cli.errors import CommandError
from app.cli.output import Output
from app.common.clock import Clock
from app.common.problems import StartupError
from app.kube.credentials import Credentials, Person
from app.kube.errors import KubeError, Rejected
from app.kube.transport import Transport


@contextlib.asynccontextmanager
async def connect(flags: ClusterFlags, base: Connection, output: Output) -> AsyncIterator[Connection]:
    """Of `base`, the address and the token are not used: they may be another cluster's."""
    if not structlog.is_configured():  # by default it would write among the results
        structlog.configure(logger_factory=lambda *_: structlog.PrintLogger(sys.stderr))
    credentials = await log_in(flags)
    context = f"context {credentials.context}" if credentials.context else "the pod's own cluster"
    heading = context[0].upper() + context[1:]
    async with contextlib.AsyncExitStack() as stack:
        api = Transport(credentials)
        stack.push_async_callback(api.close)
        transport: httpx.AsyncBaseTransport
        try:
            if flags.local:
                await ask(api, "/api")  # the engine would wait for a cluster that does not answer
            service = None if flags.local else await find_service(api, flags.service_namespace)
            if service:
                account = flags.service_account
                caller = f", as the ServiceAccount {account}" if account else ""
                output.note(f"{heading}: remote mode, through the service {service}{caller}.")
                token = AccountToken(api, account, base.clock) if account else OwnToken(credentials)
                url = f"{service.scheme}://{service.name}.{service.namespace}.svc"
                transport = await stack.enter_async_context(reaching(api, service, token, base.ca_file))
            else:
                caller = f" as {flags.as_user}" if flags.as_user else ""
                why = "as --local asks" if flags.local else "because the cluster has no Caretaker"
                output.note(f"{heading}: local mode{caller}, {why}.")
                _refuse_service_account(flags)
                url = "http://local"
                transport = await stack.enter_async_context(_local(credentials, output, base.clock))
        except (KubeError, StartupError) as error:
            raise CommandError(_one_line(error, f"{context} ({credentials.server})")) from error
        yield dataclasses.replace(
            base, url=url, token=None, ca_file=None, transport=transport, local=not service
        )


async def log_in(flags: ClusterFlags) -> Credentials:
    path = Path(flags.kubeconfig) if flags.kubeconfig else None
    try:
        return await Credentials.of_person(path, Person(flags.context, flags.as_user, flags.as_groups or ()))
    except StartupError as error:
        why = " ".join(str(error).split())
        raise CommandError(f"{why[0].upper()}{why[1:]}.") from error


async def list_names(flags: ClusterFlags, plural: str) -> list[str]:
    """Of nodes or namespaces, for completion. Empty if they cannot be had."""
    with contextlib.suppress(CommandError, KubeError):
        api = Transport(await log_in(flags))
        try:
            return [
                each["metadata"]["name"]
                for each in (await ask(api, f"/api/v1/{plural}", names_only=True))["items"]
            ]
        finally:
            await api.close()
    return []


def _local(
    credentials: Credentials, output: Output, clock: Clock
) -> contextlib.AbstractAsyncContextManager[httpx.AsyncBaseTransport]:
    gc.disable()  # imports make no garbage, and looking for it would delay the first eviction
    try:
        from app.cli.local.session import local_session
    finally:
        gc.freeze()
        gc.enable()
    return local_session(credentials, output, clock)


def _refuse_service_account(flags: ClusterFlags) -> None:
    if flags.service_account:
        user = "system:serviceaccount:" + flags.service_account.replace("/", ":")
        raise CommandError(f"--as-service-account is for calling the service. In local mode, use --as {user}")


def _one_line(error: Exception, cluster: str) -> str:
    if isinstance(error, Rejected) and error.status == 401:
        return f"The cluster of {cluster} {LOGIN_REFUSED}"
    why = " ".join(str(error).split()).removeprefix("the connection to the API server failed: ")
    if isinstance(error, Rejected) and not error.passing:
        return f"The cluster of {cluster} refused: {error.message}"
    return f"Cannot reach the cluster of {cluster}: {why}" if isinstance(error, KubeError) else why
