import pytest

from tests.support.receivers import loopback_receivers


@pytest.fixture
async def receivers(monkeypatch):
    async with loopback_receivers(monkeypatch) as receivers:
        yield receivers
