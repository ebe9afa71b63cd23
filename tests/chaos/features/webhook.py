"""A loopback server that takes notifications and actions, and puts both into the observer's history."""

import asyncio
import json
import random

import standardwebhooks
from aiohttp import web

from tests.chaos.observer import Change
from tests.support.receivers import SECRET

ENVIRONMENT = {"HOOK_SECRET": SECRET, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
REFUSED_SHARE = 0.03  # of the requests, which get a 503


class Webhook:
    def __init__(self, observer, seed):
        self.noticed = set()  # the names in deletionDue messages
        self._observer = observer
        self._random = random.Random(seed)
        self._actions = {}  # by webhook-id, since a receiver acts once for each

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.config = {"url": f"http://127.0.0.1:{self._runner.addresses[0][1]}/", "secretEnv": "HOOK_SECRET"}
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        text, key = await request.text(), request.headers["webhook-id"]
        standardwebhooks.Webhook(SECRET).verify(text, dict(request.headers))
        if self._random.random() < REFUSED_SHARE:
            return web.Response(status=503)
        body = json.loads(text) | {"metadata": {"name": key}}
        if body["type"] == "maintenance.action":
            if key not in self._actions:
                self._actions[key] = asyncio.create_task(self._observer.note_now("Action", body))
            await asyncio.shield(self._actions[key])
        else:
            self._observer.history.append(Change(0, "Message", body))
            if body["data"]["event"] == "deletionDue":
                self.noticed |= {item["name"] for item in body["data"]["items"]}
        return web.Response()
