"""A loopback server that stands in for webhooks and for a Mattermost-like chat service."""

import base64
import json
from collections import defaultdict
from contextlib import asynccontextmanager

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.waiting import eventually

SECRET = base64.b64encode(b"a secret for tests, 32 bytes long").decode()
TOKEN = "tokenthatmustnotshow"


class Receivers:
    def __init__(self):
        self.port = None
        self.status = defaultdict(lambda: 200)  # by receiver
        self.attempts = defaultdict(list)  # the bodies
        self.received = defaultdict(list)  # those that were answered with 200

    @property
    def environment(self):
        chat = f"mmost://127.0.0.1:{self.port}/{TOKEN}"
        return {"CHAT_URL": chat, "HOOK_SECRET": SECRET, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}

    def webhook(self, name, *events, **fields):
        webhook = {"url": f"http://127.0.0.1:{self.port}/{TOKEN}/{name}", "secretEnv": "HOOK_SECRET"}
        return {"name": name, "events": list(events), "webhook": webhook, **fields}

    def chat(self, *events, **fields):
        return {"name": "chat", "events": list(events), "toEnv": "CHAT_URL", **fields}

    def types(self, name):
        return [body["type"].removeprefix("internal.caretaker.") for body in self.received[name]]

    async def got(self, name, type, clock=None, number=1):
        """Waits for a webhook's first, or later, message of a type. A clock is hurried along meanwhile."""

        def find():
            found = [body for body in self.received[name] if body["type"] == f"internal.caretaker.{type}"]
            if len(found) < number and clock:
                clock.skip(2)
            assert len(found) >= number, self.types(name)
            return found[number - 1]

        return await eventually(find)

    async def handle(self, request):
        name = "chat" if request.path == f"/hooks/{TOKEN}" else request.path.removeprefix(f"/{TOKEN}/")
        text = await request.text()
        body = json.loads(text)
        if name != "chat":
            Webhook(SECRET).verify(text, dict(request.headers))
            assert request.content_type == "application/cloudevents+json"
            assert (body["specversion"], body["id"]) == ("1.0", request.headers["webhook-id"])
        self.attempts[name].append(body)
        if self.status[name] == 200:
            self.received[name].append(body)
        return web.Response(status=self.status[name], text="ok")


@asynccontextmanager
async def loopback_receivers(monkeypatch):
    receivers = Receivers()
    runner = web.ServerRunner(web.Server(receivers.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        receivers.port = runner.addresses[0][1]
        for name, value in receivers.environment.items():
            monkeypatch.setenv(name, value)
        yield receivers
    finally:
        await runner.cleanup()
