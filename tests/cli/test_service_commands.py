from aiohttp import web

from app import __version__
from tests.support.loopback import https_server


async def test_status_shows_the_version_and_the_caches(api, caretaker):
    status = await caretaker("status", api=api)
    assert f"Caretaker {__version__}" in status.stdout and "pod" in status.stdout.lower()


async def test_private_certificate_is_trusted_only_with_its_authority(sandbox, caretaker):
    async def answer(_):
        return web.json_response({"version": "1"})

    async with https_server(sandbox, answer) as url:
        assert "--ca-file" in (await caretaker("status", "--url", url, status=1)).stderr
        trusted = await caretaker("status", "--url", url, "--ca-file", str(sandbox.ca_file), "-ojson")
        assert trusted.json() == {"version": "1"}
