"""A real admission webhook for evictions in one test's namespaces."""

import base64
import json
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.support.cluster import TEST_LABEL
from tests.support.loopback import https_server
from tests.support.waiting import eventually

PROBE = "webhook-probe"


class EvictionWebhook:
    """Allows everything until `deny`. `reviews` lists (pod name, allowed) in order."""

    name = "evictions.sandbox.caretaker.internal"

    def __init__(self, cluster):
        self.reviews = []
        self._cluster = cluster
        self._denial = None
        self._pods = None
        self._probed = False

    def deny(self, code=500, message="not now", *, pods=None):
        self._denial, self._pods = {"code": code, "message": message}, pods

    def allow(self):
        self._denial = None

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            url = await stack.enter_async_context(https_server(self._cluster.sandbox, self._review))
            await self._cluster.create(self._configuration(url))
            await eventually(self._is_called, message="the API server to call the webhook")
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def _configuration(self, url):
        authority = base64.b64encode(self._cluster.sandbox.ca_file.read_bytes()).decode()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/eviction"]}
        webhook = {
            "name": self.name,
            "clientConfig": {"url": url, "caBundle": authority},
            "rules": [{**rule, "operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {TEST_LABEL: self._cluster.id}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        version, name = "admissionregistration.k8s.io/v1", self._cluster.unique("webhook")
        return manifests.manifest(version, "ValidatingWebhookConfiguration", name, webhooks=[webhook])

    async def _is_called(self):
        # Admission comes before the pod is looked up, so the pod need not exist.
        path = f"{await self._cluster.path('Pod', PROBE)}/eviction"
        with suppress(ApiError):
            await self._cluster.request("POST", path, manifests.manifest("policy/v1", "Eviction", PROBE))
        return self._probed

    async def _review(self, incoming):
        request = json.loads(await incoming.read())["request"]
        pod = request["name"]
        denied = self._denial is not None and (self._pods is None or pod in self._pods)
        if pod == PROBE:
            self._probed = True
        else:
            self.reviews.append((pod, not denied))
        response = {"uid": request["uid"], "allowed": not denied, "status": self._denial if denied else None}
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )
