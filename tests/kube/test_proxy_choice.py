import json

import pytest

from app.kube.credentials import Credentials

PROXY = "http://127.0.0.1:9"


@pytest.mark.parametrize(
    ("server", "no_proxy", "expected"),
    [
        ("https://cluster.invalid:6443", "", PROXY),
        ("https://cluster.invalid:6443", ".invalid", None),
        ("https://127.0.0.1:6443", "", None),
    ],
)
async def test_the_environments_proxy_is_chosen_once(tmp_path, monkeypatch, server, no_proxy, expected):
    """Only the choice is looked at. Nothing connects."""
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("no_proxy", no_proxy)
    kubeconfig = tmp_path / "kubeconfig"
    contents = {
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    kubeconfig.write_text(json.dumps(contents))

    configuration = await (await Credentials.find(kubeconfig)).current()

    assert (configuration.proxy, configuration.trust_env) == (expected, False)
