"""Only the choice is looked at. Nothing connects."""

import pytest

from app.kube.kubeconfig import Cluster
from app.kube.proxies import proxy_for

PROXY = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("https_proxy", "http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("cluster.invalid:6443", "", True),
        ("127.0.0.1:6443", "", False),
        ("localhost", "", False),
        ("cluster.invalid", "*", False),
        ("cluster.invalid", "other.invalid, .INVALID", False),
        ("cluster.invalid", "*.invalid", False),
        ("cluster.invalid", "cluster.invalid", False),
        ("api.cluster.invalid", "cluster.invalid", False),
        ("cluster.invalid", ".cluster.invalid", True),
        ("mycluster.invalid", "cluster.invalid", True),
        ("cluster.invalid", "cluster.invalid:443", False),
        ("cluster.invalid:6443", "cluster.invalid:443", True),
        ("10.96.0.1", "10.96.0.0/12", False),
        ("10.112.0.1", "10.96.0.0/12", True),
        ("10.96.0.1", "10.96.0.1:443", False),
        ("10.96.0.1", ".0.1,,fd00::/8", True),
        ("[fd00::1]:6443", "fd00::/8", False),
        ("[fd00::1]:6443", "[fd00::1]:6443", False),
        ("[fd00::1]:6443", "fd00:0::1", False),
        ("[fd00::1]:6443", "10.0.0.0/8", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, host, no_proxy, proxied):
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(Cluster(f"https://{host}")) == (PROXY if proxied else None)


def test_the_kubeconfigs_proxy_ignores_no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    assert proxy_for(Cluster("https://cluster.invalid", proxy_url=PROXY)) == PROXY
