"""Each kubeconfig goes to the real kubectl and to our client, and both must do what the table says."""

import asyncio
import base64
import json
import os
from string import Template

import pytest
import yaml

from app.common.problems import StartupError
from app.kube.errors import Unreachable
from tests.kube.witnesses import Witnesses
from tests.support.kube import kube_client

EXEC = "client.authentication.k8s.io"
PLUGIN = """#!/bin/sh
printf %s "$KUBERNETES_EXEC_INFO" > "$HOME/asked"
printf %s "$ANSWER"
exit "${1:-0}"
"""


def jwt(expiry):
    parts = ({"alg": "none"}, {"exp": expiry}, {})
    return ".".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") for p in parts)


GOOD_JWT, RENEWED_JWT = jwt(2**32), jwt(2**33)


def config(user=None, cluster=None, name="staging", **top):
    """A value of None leaves a key out. `$name` stands for an address, or for a file's content."""
    cluster = {"server": f"${name}", "certificate-authority": "../server.crt", **(cluster or {})}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": name} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
        **{key.replace("_", "-"): value for key, value in top.items()},
    }


def plugin(status=None, answers_as="v1beta1", **fields):
    answer = {"apiVersion": f"{EXEC}/{answers_as}", "kind": "ExecCredential"}
    answer["status"] = {"token": "issued"} if status is None else status
    env = [{"name": "ANSWER", "value": json.dumps(answer)}]
    return {"exec": {"apiVersion": f"{EXEC}/v1beta1", "command": "./plugin", "env": env, **fields}}


def oidc(**settings):
    issuer = {"idp-issuer-url": "$prod", "client-id": "id", "idp-certificate-authority-data": "$server_crt"}
    named = {key.replace("_", "-"): value for key, value in settings.items()}
    return {"auth-provider": {"name": "oidc", "config": issuer | named}}


def seen(token="staging", headers=(), **differences):
    headers = [("authorization", f"Bearer {token}"), *headers] if token else headers
    usual = {"server": "staging", "path": "/version", "certificate": None, "proxy": None}
    return usual | {"headers": sorted(headers)} | differences


PROD = config(name="prod")
CERTIFICATE = {"client-certificate": "../client.crt", "client-key": "../client.key"}
ISSUED_CERTIFICATE = {"clientCertificateData": "$client_crt_text", "clientKeyData": "$client_key_text"}
NO_AUTHORITY = {"certificate-authority": None}
FAR = {"server": "https://cluster.invalid:6443"}
IMPERSONATION = {
    "token": "staging",
    "as": "readonly",
    "as-uid": "7",
    "as-groups": ["one", "two"],
    "as-user-extra": {"example.com/team": ["a", "b"]},
}
IMPERSONATED = [
    ("impersonate-user", "readonly"),
    ("impersonate-uid", "7"),
    ("impersonate-group", "one"),
    ("impersonate-group", "two"),
    ("impersonate-extra-example.com%2fteam", "a"),
    ("impersonate-extra-example.com%2fteam", "b"),
]

# The files of KUBECONFIG (None is a missing one), what the server sees or what our refusal says, and variables.
CASES = {
    "the first current-context wins": ([config(), PROD], seen()),
    "in the other order too": ([PROD, config()], seen("prod", server="prod")),
    "empty and missing files are passed over": (["", None, "# nothing\n", "{}", config()], seen()),
    "an empty current-context is not set": ([config(current_context=""), PROD], seen("prod", server="prod")),
    "a context from another file": (
        [{"current-context": "prod"}, config(), PROD],
        seen("prod", server="prod"),
    ),
    "the first entry of a name wins whole": ([config(), config(IMPERSONATION, {"server": "$prod"})], seen()),
    "lists that are null": ([{"clusters": None, "users": None, "contexts": None}, config()], seen()),
    "a path is relative to its own file": (
        [config(users=[]), config({"tokenFile": "token"})],
        seen("from-folder-1"),
    ),
    "JSON with tabs": ([json.dumps(config(), indent="\t")], seen()),
    "a byte order mark and CRLF": (["\ufeff" + yaml.dump(config()).replace("\n", "\r\n")], seen()),
    "a date as a token": (
        [yaml.dump(config({"token": "T"})).replace(" T", " 2027-01-31")],
        seen("2027-01-31"),
    ),
    "a server with a path": (
        [config(cluster={"server": "$staging/k8s/c-1/"})],
        seen(path="/k8s/c-1/version"),
    ),
    "impersonation": ([config(IMPERSONATION)], seen(headers=IMPERSONATED)),
    "the token file beats the token": (
        [config({"token": "old", "tokenFile": "token"})],
        seen("from-folder-0"),
    ),
    "the token stands in for its file": ([config({"token": "old", "tokenFile": "lost"})], seen("old")),
    "a name and a password": (
        [config({"username": "a", "password": "b"})],
        seen(None, [("authorization", "Basic YTpi")]),
    ),
    "a client certificate": ([config(CERTIFICATE)], seen(None, certificate="client")),
    "everything inline, with a token": (
        [
            config(
                {
                    "token": "staging",
                    "client-certificate-data": "$client_crt",
                    "client-key-data": "$client_key",
                },
                NO_AUTHORITY | {"certificate-authority-data": "$server_crt"},
            )
        ],
        seen(certificate="client"),
    ),
    "no token over plain HTTP": ([config(cluster={"server": "$plain"})], seen(None, server="plain")),
    "no verification": ([config(cluster=NO_AUTHORITY | {"insecure-skip-tls-verify": True})], seen()),
    "a plugin beside the file": ([config(plugin())], seen("issued")),
    "a plugin of version 1": (
        [config(plugin(answers_as="v1", apiVersion=f"{EXEC}/v1", interactiveMode="Never"))],
        seen("issued"),
    ),
    "a plugin that asks about the cluster": (
        [
            config(
                plugin(provideClusterInfo=True),
                {
                    "tls-server-name": "cluster.invalid",
                    "extensions": [{"name": f"{EXEC}/exec", "extension": {"audience": "x", "none": None}}],
                },
            )
        ],
        seen("issued"),
    ),
    "a plugin's token and certificate": (
        [config(plugin({"token": "issued", **ISSUED_CERTIFICATE}))],
        seen("issued", certificate="client"),
    ),
    "a token beats a plugin": ([config(plugin() | {"token": "fixed"})], seen("fixed")),
    "a certificate beats a plugin": ([config(plugin() | CERTIFICATE)], seen(None, certificate="client")),
    "an ID token": ([config(oidc(id_token=GOOD_JWT))], seen(GOOD_JWT)),
    "an expired ID token": ([config(oidc(id_token=jwt(1), refresh_token="refresh"))], seen(RENEWED_JWT)),
    "a proxy with a login": (
        [config(cluster=FAR | {"proxy-url": "http://me:secret@$connect"})],
        seen(proxy="connect cluster.invalid:6443 me:secret"),
    ),
    "a SOCKS proxy": (
        [config(cluster=FAR | {"proxy-url": "socks5://$socks"})],
        seen(proxy="socks cluster.invalid:6443"),
    ),
    "a SOCKS proxy and a server name": (
        [
            config(
                cluster={
                    "server": "https://other.invalid",
                    "proxy-url": "socks5://$socks",
                    "tls-server-name": "cluster.invalid",
                }
            )
        ],
        seen(proxy="socks other.invalid:443"),
    ),
    "the upper-case variable wins, and needs no scheme": (
        [config(cluster=FAR)],
        seen(proxy="connect cluster.invalid:6443"),
        {"HTTPS_PROXY": "$connect", "https_proxy": "socks5://$socks"},
    ),
    "loopback is not proxied": ([config()], seen(), {"HTTPS_PROXY": "$connect"}),
    "a broken file among good ones": ([config(), "a: [secret"], "1/config is not YAML"),
    "a name twice": ([config(users=config()["users"] * 2)], "the name 'staging' twice"),
    "a flag as text": ([config(cluster={"insecure-skip-tls-verify": "false"})], "insecure-skip-tls-verify"),
    "an unknown context": ([config(current_context="prd")], "no context named 'prd'"),
    "groups without a user": ([config({"token": "t", "as-groups": ["g"]})], "without as"),
    "a token and a password": ([config({"token": "t", "username": "a", "password": "b"})], "both a token"),
    "a missing token file": ([config({"tokenFile": "lost"})], "lost"),
    "a certificate without a key": ([config({"client-certificate": "../client.crt"})], "no client-key"),
    "another's key": ([config(CERTIFICATE | {"client-key": "../server.key"})], "not a matching"),
    "two authorities": ([config(cluster={"certificate-authority-data": "$server_crt"})], "sets both"),
    "an authority and no verification": ([config(cluster={"insecure-skip-tls-verify": True})], "sets both"),
    "an untrusted server": ([config(cluster=NO_AUTHORITY)], "certificate verify failed"),
    "the wrong server name": ([config(cluster={"tls-server-name": "other.invalid"})], "other.invalid"),
    "an unknown kind of proxy": ([config(cluster={"proxy-url": "socks4://$socks"})], "'socks4'"),
    "a dropped provider": ([config({"auth-provider": {"name": "gcp"}})], "auth-provider 'gcp'"),
    "a spent refresh token": ([config(oidc(id_token=jwt(1), refresh_token="spent"))], "log in again"),
    "a missing plugin": ([config(plugin(command="./lost", installHint="Ask Ops"))], "Ask Ops"),
    "a failing plugin": ([config(plugin(args=["3"]))], "exit status 3"),
    "a plugin with no credential": ([config(plugin({}))], "neither a token nor a certificate"),
    "a plugin of another version": ([config(plugin(answers_as="v1"))], "answered as"),
    "a plugin that needs a terminal": ([config(plugin(interactiveMode="Always"))], "no terminal"),
}


@pytest.fixture
async def witnesses(tmp_path):
    async with Witnesses(tmp_path) as witnesses:
        witnesses.renewed_token = RENEWED_JWT
        yield witnesses


@pytest.fixture
def lay_out(witnesses, tmp_path, monkeypatch):
    """Writes each file in a folder of its own, and sets the environment that both clients get."""
    values = dict(witnesses.urls)
    for file in [*tmp_path.glob("*.crt"), *tmp_path.glob("*.key")]:
        name = file.name.replace(".", "_")
        values[name] = base64.b64encode(file.read_bytes()).decode()
        values[f"{name}_text"] = file.read_text().replace("\n", r"\\n")  # JSON inside JSON

    def lay_out(files, variables=None):
        paths = [tmp_path / str(number) / "config" for number in range(len(files))]
        for number, (path, content) in enumerate(zip(paths, files, strict=True)):
            path.parent.mkdir()
            path.with_name("token").write_text(f"from-folder-{number}\n")
            path.with_name("plugin").write_text(PLUGIN)
            path.with_name("plugin").chmod(0o700)
            if content is not None:
                text = content if isinstance(content, str) else json.dumps(content)
                path.write_text(Template(text).substitute(values))
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith("KUBERNETES_"):
                monkeypatch.delenv(name)
        variables = {
            "HOME": str(tmp_path),
            "KUBECONFIG": os.pathsep.join(map(str, paths)),
            **(variables or {}),
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, Template(value).substitute(values))

    return lay_out


@pytest.fixture(scope="session")
def kubectl(sandbox):
    return sandbox.binary("kubectl")


async def our_request(witnesses):
    async with kube_client(None) as client:
        await client.create("/version", {})
        await client.get("/version")
    read, write = witnesses.requests.pop(), witnesses.requests.pop()
    assert write == read
    return read


async def kubectl_request(kubectl, witnesses):
    process = await asyncio.create_subprocess_exec(kubectl, "version", stdin=asyncio.subprocess.DEVNULL)
    await process.wait()
    return witnesses.requests.pop() if witnesses.requests else None


def take_plugin_request(folder):
    file = folder / "asked"
    request = json.loads(file.read_text()) if file.exists() else None
    file.unlink(missing_ok=True)
    return request


@pytest.mark.parametrize("case", CASES)
async def test_a_kubeconfig_means_what_it_means_to_kubectl(kubectl, witnesses, lay_out, tmp_path, case):
    files, expected, *variables = CASES[case]
    lay_out(files, *variables)

    if isinstance(expected, str):
        with pytest.raises((StartupError, Unreachable), match=expected) as refusal:
            await our_request(witnesses)
        assert "secret" not in str(refusal.value)
        assert await kubectl_request(kubectl, witnesses) is None
    else:
        ours = await our_request(witnesses), take_plugin_request(tmp_path)
        theirs = await kubectl_request(kubectl, witnesses), take_plugin_request(tmp_path)
        assert ours == theirs
        assert ours[0] == expected


@pytest.mark.parametrize("user", [{}, {"token": ""}])
async def test_no_credentials_make_an_anonymous_request(witnesses, lay_out, user):
    """As client-go does. kubectl would first prompt for a password."""
    lay_out([config(user)])
    assert await our_request(witnesses) == seen(None)


@pytest.mark.parametrize(
    ("files", "refusal"),
    [
        ([None], "no such file"),
        ([config(current_context="")], "no current-context"),
        ([config(clusters=[])], "no cluster named 'staging'"),
        ([config(users=[])], "no user named 'staging'"),
    ],
)
async def test_where_kubectl_would_guess_the_service_refuses(witnesses, lay_out, files, refusal):
    lay_out(files)
    with pytest.raises(StartupError, match=refusal):
        await our_request(witnesses)


async def test_in_a_pod_the_file_in_the_home_folder_comes_first(witnesses, lay_out, tmp_path):
    lay_out([config()], {"KUBECONFIG": "", "KUBERNETES_SERVICE_HOST": "127.0.0.1"})
    (tmp_path / "0").rename(tmp_path / ".kube")
    assert await our_request(witnesses) == seen()
