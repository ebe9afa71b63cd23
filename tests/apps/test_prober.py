import ipaddress

import pytest

from app.apps.external.models import Probe
from app.apps.external.prober import OutOfBounds, Prober
from tests.support.targets import Targets

TCP, HTTP = Probe(timeout=30), Probe(type="http", path="/health", timeout=30)
EVERYWHERE = ["0.0.0.0/0", "::/0"]


@pytest.fixture
async def targets():
    async with Targets() as targets:
        yield targets


def prober(targets, networks):
    return Prober([ipaddress.ip_network(each) for each in networks], targets.connector)


@pytest.mark.parametrize(
    ("networks", "address"),
    [
        ([], "192.0.2.1"),
        (["192.0.2.0/25"], "192.0.2.200"),
        (["192.0.2.0/24"], "2001:db8::1"),
        (["::/0"], "::ffff:192.0.2.1"),
        (EVERYWHERE, "169.254.7.7"),
        (EVERYWHERE, "::ffff:169.254.7.7"),
        (EVERYWHERE, "fe80::7"),
    ],
)
async def test_an_address_out_of_bounds_is_never_connected_to(targets, networks, address):
    targets.names["db.example.com"] = [address]
    for host in (address, "db.example.com"):
        with pytest.raises(OutOfBounds, match="probeNetworks"):
            await prober(targets, networks).passes(host, 80, TCP)
    assert not targets.attempts


async def test_a_name_passes_if_any_of_its_allowed_addresses_listens(targets):
    await targets.listen("192.0.2.2", 80)
    targets.names["db.example.com"] = ["2001:db8::1", "192.0.2.1", "192.0.2.2"]
    assert await prober(targets, ["192.0.2.0/24"]).passes("db.example.com", 80, TCP)
    assert list(targets.attempts) == [("192.0.2.1", 80), ("192.0.2.2", 80)]
    assert not await prober(targets, ["192.0.2.0/24"]).passes("unknown.example.com", 80, TCP)


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        (b"HTTP/1.1 204 No Content\r\n\r\n", True),
        (b"HTTP/1.1 302 Found\r\nLocation: http://192.0.2.9/elsewhere\r\n\r\n", True),
        (b"HTTP/1.1 404 Not Found\r\n\r\n", False),
        (b"HTTP/1.0 503 Busy\r\n\r\n", False),
        (b"SSH-2.0\r\n", False),
        (b"", False),
        pytest.param(b"x" * 100_000, False, id="endless"),
    ],
)
async def test_http_is_judged_by_its_first_status_and_follows_no_redirect(targets, answer, passes):
    await targets.listen("2001:db8::1", 80)
    targets.answer = answer
    assert await prober(targets, ["2001:db8::/32", "192.0.2.0/24"]).passes("2001:db8::1", 80, HTTP) == passes
    assert targets.attempts == {("2001:db8::1", 80): 1}
    (request,) = targets.requests
    assert request.startswith(b"GET /health HTTP/1.1\r\nHost: [2001:db8::1]:80\r\n")


async def test_a_target_that_says_nothing_fails_at_the_timeout(targets):
    await targets.listen("192.0.2.1", 80)
    targets.answer = None
    assert not await prober(targets, ["192.0.2.0/24"]).passes(
        "192.0.2.1", 80, Probe(type="http", timeout=0.1)
    )
