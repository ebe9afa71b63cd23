"""The chart installed in a sandbox. Its pods are simulated, so the service runs beside them, with their identity."""

import asyncio

from tests.helm.chart import ACCOUNT, CHART, NAMESPACE, variables
from tests.support.waiting import eventually


class Release:
    def __init__(self, helm, cluster, serve, folder):
        self.helm = helm
        self._cluster = cluster
        self._serve = serve
        self._folder = folder
        self._api = None

    async def apply(self, verb, values=None, chart=CHART):
        # The selector keeps its pods off the nodes that a test makes for something else.
        values = {"nodeSelector": {"pool": "caretaker"}, **(values or {})}
        await asyncio.to_thread(self.helm.apply, verb, values, chart)
        await eventually(lambda: self.may("create", "leases", "coordination.k8s.io", NAMESPACE))
        await eventually(lambda: self.may("list", "pods"))

    async def uninstall(self):
        if self._api:
            await self._api.stop()
        await asyncio.to_thread(self.helm.run, "uninstall", "caretaker", "--ignore-not-found")

    async def get(self, kind):
        return await self._cluster.get(kind, "caretaker", NAMESPACE)

    async def may(self, verb, resource, group="", namespace=""):
        attributes = {"verb": verb, "resource": resource, "group": group, "namespace": namespace}
        review = {"spec": {"user": ACCOUNT, "resourceAttributes": attributes}}
        answer = await self._cluster.request(
            "POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review
        )
        return answer["status"]["allowed"]

    async def serve(self):
        sandbox, config = self._cluster.sandbox, self._folder / "config.yaml"
        config.write_text((await self.get("ConfigMap"))["data"]["config.yaml"])
        token = await self._cluster.service_account_token("caretaker", NAMESPACE)
        settings = variables(await self.get("Deployment"))
        self._mark = sandbox.audit_mark()
        self._api = await self._serve(
            kubeconfig=sandbox.kubeconfig_for("chart", token=token),
            namespace=NAMESPACE,
            config=config,
            read_only=settings["CARETAKER_READ_ONLY"],
            policy_kinds=settings.get("CARETAKER_POLICY_KINDS", "*"),
            check_policy_authors=settings.get("CARETAKER_CHECK_POLICY_AUTHORS", True),
            metrics_auth=settings.get("CARETAKER_METRICS_AUTH", "none"),
        )
        return self._api

    async def assert_rights_sufficed(self):
        """Stops the service, since releasing the Lease takes a right too. Returns all its requests."""

        async def all_fresh():
            caches = (await self._api.get("/v1/status")).json()["caches"]
            assert [cache for cache in caches if not cache["fresh"]] == []
            return caches

        await eventually(all_fresh)
        await self._api.stop()
        requests = self._cluster.sandbox.audit_entries(self._mark, user=ACCOUNT)
        assert requests
        refused = [(each.verb, each.uri) for each in requests if each.code == 403]
        assert refused == [], refused
        return requests
