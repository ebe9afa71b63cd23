"""Kubeconfig files, merged and checked by kubectl's rules. What is not supported is refused by name."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

import msgspec
import yaml

T = TypeVar("T")

_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(msgspec.Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""


class _File(msgspec.Struct):
    kind: Literal["Config", ""] = ""
    api_version: Literal["v1", ""] = msgspec.field(default="", name="apiVersion")
    current_context: str = msgspec.field(default="", name="current-context")
    clusters: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []
    contexts: list[dict[str, Any]] = []


@dataclass(frozen=True)
class Choice:
    """One context's cluster and user. Their paths are absolute."""

    context: str | None
    cluster: Cluster
    user: User


def service_account() -> Choice:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=f"{_SERVICE_ACCOUNT}/ca.crt")
    return Choice(None, cluster, User(token_file=f"{_SERVICE_ACCOUNT}/token"))


def choose(paths: Sequence[Path], context: str | None = None) -> Choice:
    """The first file that sets the current context, or has an entry of some name, wins. Raises `ValueError`."""
    files = {path: _read(path) for path in paths if path.exists()}
    if not files:
        raise ValueError("there is no such file")
    context = context or next((file.current_context for file in files.values() if file.current_context), None)
    if not context:
        raise ValueError("no current-context is set; choose one with `kubectl config use-context`")

    def entry(section: str, name: str, shape: type[T]) -> tuple[T, Path]:
        for path, file in files.items():
            for named in getattr(file, f"{section}s"):
                if named.get("name", "") == name:
                    return _convert(named.get(section, {}), shape, f"the {section} {name!r}"), path.parent
        raise ValueError(f"there is no {section} named {name!r}")

    names, _ = entry("context", context, _Context)
    cluster, folder = entry("cluster", names.cluster, Cluster)
    cluster.certificate_authority = _beside(folder, cluster.certificate_authority)
    user, folder = entry("user", names.user, User) if names.user else (User(), folder)
    for field in ("client_certificate", "client_key", "token_file"):
        setattr(user, field, _beside(folder, getattr(user, field)))
    if user.exec and os.sep in user.exec.command:  # a bare name is looked up in PATH
        user.exec.command = _beside(folder, user.exec.command)
    cluster.server = _server_url(cluster.server)
    if mistake := _mistake(cluster, user):
        raise ValueError(f"the context {context!r} {mistake}")
    return Choice(context, cluster, user)


def context_names(paths: Sequence[Path]) -> list[str]:
    return [named.get("name", "") for path in paths if path.exists() for named in _read(path).contexts]


class _Loader(yaml.SafeLoader):
    """To kubectl, a date is text."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _read(path: Path) -> _File:
    content = path.read_bytes()
    try:
        try:
            document = json.loads(content)  # YAML does not allow the tabs that JSON may have
        except ValueError:
            document = next(yaml.load_all(content, _Loader), None)
    except yaml.YAMLError as error:
        # Only the place: the parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"{path} is not YAML" + (f" (line {mark.line + 1})" if mark else "")) from None
    file = _convert(_without_nulls(document) or {}, _File, str(path))
    for section in (file.clusters, file.users, file.contexts):
        names = [named.get("name", "") for named in section]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{path} has the name {twice[0]!r} twice in one list")
    return file


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: v if k == "extension" else _without_nulls(v) for k, v in value.items() if v is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _convert(value: object, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValueError(f"{what} is not valid: {error}") from None


def _beside(folder: Path, file: str) -> str:
    return file and os.path.abspath(folder / file)


def _server_url(server: str) -> str:
    url = urlsplit(server if "://" in server else f"http://{server}")
    if url.username is not None:
        raise ValueError("a user name inside the server's address is not supported; put it in the user")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError(f"the server {server!r} is not an address such as https://cluster.example:6443")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}"


def _mistake(cluster: Cluster, user: User) -> str | None:
    authority = cluster.certificate_authority or cluster.certificate_authority_data
    certificate = user.client_certificate or user.client_certificate_data
    provider = user.auth_provider.name if user.auth_provider else "oidc"
    mistakes = {
        "sets both certificate-authority and certificate-authority-data": (
            cluster.certificate_authority and cluster.certificate_authority_data
        ),
        "sets both a certificate authority and insecure-skip-tls-verify": (
            authority and cluster.insecure_skip_tls_verify
        ),
        "sets both client-certificate and client-certificate-data": (
            user.client_certificate and user.client_certificate_data
        ),
        "sets both client-key and client-key-data": certificate and user.client_key and user.client_key_data,
        "has a client certificate and no client-key": (
            certificate and not (user.client_key or user.client_key_data)
        ),
        "sets both a token and a username or password": (
            (user.token or user.token_file) and (user.username or user.password)
        ),
        "sets both exec and auth-provider": user.exec and user.auth_provider,
        "sets as-groups, as-uid or as-user-extra without as": (
            (user.as_groups or user.as_uid or user.as_user_extra) and not user.as_user
        ),
        f"uses the auth-provider {provider!r}, which kubectl has dropped too; use an exec plugin": (
            provider != "oidc"
        ),
    }
    return next((mistake for mistake, made in mistakes.items() if made), None)
