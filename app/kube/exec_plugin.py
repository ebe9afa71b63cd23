"""Running a kubeconfig's credential plugin, by the protocol that kubectl uses."""

import asyncio
import base64
import contextlib
import json
import os
import signal
from datetime import datetime

import msgspec

from app.kube.kubeconfig import Cluster, Exec

_GROUP = "client.authentication.k8s.io"


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


async def run_plugin(plugin: Exec, cluster: Cluster, authority: bytes) -> Issued:
    """Raises `ValueError`. Cancelling this ends the plugin, and every process that it started."""
    name = f"the plugin {plugin.command}"
    if plugin.api_version not in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
        raise ValueError(f"{name} has the apiVersion {plugin.api_version!r}; use {_GROUP}/v1")
    if plugin.api_version == f"{_GROUP}/v1" and not plugin.interactive_mode:
        raise ValueError(f"{name} needs an interactiveMode with this apiVersion")
    if plugin.interactive_mode == "Always":
        raise ValueError(f"{name} has interactiveMode: Always, and a service has no terminal to give it")
    try:
        output, status = await _run(plugin, _request(plugin, cluster, authority))
    except OSError as error:
        raise ValueError(f"{name} cannot be run: {error.strerror}. {plugin.install_hint}".strip()) from None
    if status:
        raise ValueError(f"{name} failed with exit status {status}")
    try:
        decode = msgspec.json.decode if output.startswith(b"{") else msgspec.yaml.decode
        answer = decode(output, type=_Answer)
    except msgspec.DecodeError:  # not quoted, since the output may hold a token
        raise ValueError(f"{name} did not print an ExecCredential with a status") from None
    issued = answer.status
    if answer.api_version != plugin.api_version:
        raise ValueError(f"{name} answered as {answer.api_version}, not as {plugin.api_version}")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise ValueError(f"{name} gave only one of a certificate and its key")
    if not (issued.token or issued.client_certificate_data):
        raise ValueError(f"{name} gave neither a token nor a certificate")
    return issued


def _request(plugin: Exec, cluster: Cluster, authority: bytes) -> str:
    spec: dict[str, object] = {"interactive": False}
    if plugin.provide_cluster_info:
        described = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": cluster.proxy_url,
            "disable-compression": cluster.disable_compression,
        }
        config = next((each.extension for each in cluster.extensions if each.name == f"{_GROUP}/exec"), None)
        spec["cluster"] = {key: value for key, value in described.items() if value} | {"config": config}
    return json.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})


async def _run(plugin: Exec, request: str) -> tuple[bytes, int | None]:
    variables = {variable.name: variable.value for variable in plugin.env}
    # Its standard error is ours, because plugins print their reasons and login addresses there.
    start = asyncio.create_subprocess_exec(
        plugin.command,
        *plugin.args,
        env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": request},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    # If this were cancelled, asyncio would end only the plugin itself.
    starting = asyncio.ensure_future(start)
    try:
        process = await asyncio.shield(starting)
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        process = await starting
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # Bounded, because a child that left the group can keep the pipe open.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.communicate(), 1)
        raise
    return output.strip(), process.returncode
