"""What the Azure provider makes of odd replies, through the real SDK."""

import time

import pytest
from aiohttp import web

from app.cloud import azure
from app.cloud.config import CloudConfig
from app.cloud.interface import CloudError
from tests.support.azure import error, simulated_azure


@pytest.fixture
async def arm(sandbox, monkeypatch):
    async with simulated_azure(sandbox, monkeypatch) as arm:
        arm.add_machine("vm")
        arm.add_group("ci-1")
        yield arm


@pytest.fixture
async def cloud(arm, clock):
    cloud = azure.Azure(CloudConfig.model_validate(arm.config()["cloud"]), clock)
    yield cloud
    await cloud.close()


@pytest.fixture(params=["Instance", "ResourceGroup"])
async def asset(request, cloud):
    [asset] = await cloud.list_assets(request.param)
    return asset


def on_delete(reply):
    return lambda request: reply() if request.method == "DELETE" else None


async def test_an_unusable_reply_is_never_read_as_empty_or_gone(arm, cloud, asset):
    for arm.fault in (
        lambda _: web.Response(text="<html>Sign in</html>", content_type="text/html"),
        lambda _: web.Response(text='{"value": [', content_type="application/json"),
        lambda _: web.Response(),
        lambda _: web.json_response({}),
        lambda _: web.json_response([]),
        lambda _: web.json_response({"value": None}),
        lambda _: web.json_response({"value": [{}]}),
        lambda _: web.Response(status=404, text="Not Found"),
        lambda _: error(404, "NotFound"),
        lambda _: error(403, "ResourceNotFound"),
    ):
        with pytest.raises(CloudError):
            await cloud.list_assets(asset.kind)
        with pytest.raises(CloudError):
            await cloud.read(asset.kind, asset.id)


async def test_a_throttled_list_waits_as_told_and_is_still_checked(arm, cloud):
    replies = [error(429, "TooManyRequests", **{"Retry-After": "1"})]
    arm.fault = lambda _: replies.pop(0) if replies else None
    began = time.monotonic()
    assert [each.name for each in await cloud.list_assets("Instance")] == ["vm"]
    assert time.monotonic() - began > 0.9

    replies += [error(503, "ServiceUnavailable"), web.json_response({})]
    with pytest.raises(CloudError, match="has no value"):
        await cloud.list_assets("Instance")


async def test_a_deletion_that_does_not_remove_it_is_a_failure(arm, cloud, asset, clock):
    for cause, reply in {
        "answered 409: ScopeLocked": lambda: error(409, "ScopeLocked"),
        "answered 429": lambda: error(429, "TooManyRequests", **{"Retry-After": "1"}),
        "still there": lambda: web.Response(status=202),
    }.items():
        arm.fault, arm.deletes = on_delete(reply), []
        with pytest.raises(CloudError, match=cause):
            await cloud.remove(asset)
        assert arm.deletes == [asset.name]

    arm.fault, arm.undeletable = None, {asset.name}
    with pytest.raises(
        CloudError, match=r"a failure: InternalExecutionError|409: ResourceGroupDeletionBlocked"
    ):
        await cloud.remove(asset)

    arm.held = {asset.name}
    arm.fault = lambda request: clock.skip(azure.DELETES_WITHIN) if "/operations/" in request.path else None
    with pytest.raises(CloudError, match="did not end the deletion"):
        await cloud.remove(asset)


async def test_a_deletion_outlasts_a_failed_poll_and_may_be_repeated(arm, cloud, asset):
    replies = [error(503, "ServiceUnavailable")]
    arm.fault = lambda request: replies.pop() if replies and "/operations/" in request.path else None
    await cloud.remove(asset)
    assert not replies and asset.id not in arm.resources and arm.deletes == [asset.name]

    await cloud.remove(asset)
    assert await cloud.read(asset.kind, asset.id) is None
