"""The chart installed on the real nodes, and a caller that reaches it through its Service."""

import asyncio

import httpx

from app.sandbox import manifests
from tests.e2e.build import CURRENT_IMAGE, FIRST_RELEASE_IMAGE, FIRST_RELEASE_SOURCE
from tests.e2e.machines import MACHINES
from tests.e2e.scenes import patiently
from tests.helm.chart import CHART, NAMESPACE
from tests.support.cluster import is_ready

CURRENT = (CHART, CURRENT_IMAGE)
FIRST_RELEASE = (FIRST_RELEASE_SOURCE / "helm/caretaker", FIRST_RELEASE_IMAGE)
CALLER = "operator"


class Release:
    def __init__(self, helm, cluster):
        self._helm = helm
        self._cluster = cluster

    async def install(self, version=CURRENT, **values):
        """Installs or upgrades, and returns once both replicas are ready and every older pod is gone."""
        chart, image = version
        repository, tag = image.split(":")
        values = {
            "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
            "rbac": {"operators": [{"kind": "User", "name": CALLER}]},
            **values,
        }
        verb = "upgrade" if await asyncio.to_thread(self._helm.run, "list", "--short") else "install"
        await asyncio.to_thread(self._helm.apply, verb, values, chart)
        await self.settled()

    async def uninstall(self):
        """With the CRDs and so the records, as if it had never been there."""
        await asyncio.to_thread(self._helm.run, "uninstall", "caretaker", "--ignore-not-found")

        async def gone():
            if await self.pods():
                return False
            await self._cluster.delete_all(
                "CustomResourceDefinition", labels="app.kubernetes.io/name=caretaker"
            )
            return not await self._cluster.list(
                "CustomResourceDefinition", labels="app.kubernetes.io/name=caretaker"
            )

        await patiently(gone)

    async def pods(self):
        return await self._cluster.list("Pod", NAMESPACE, labels="app.kubernetes.io/name=caretaker")

    async def settled(self):
        async def rolled_out():
            deployment = await self._cluster.get("Deployment", "caretaker", NAMESPACE)
            status, pods = deployment["status"], await self.pods()
            assert status.get("observedGeneration") == deployment["metadata"]["generation"]
            assert status.get("updatedReplicas") == 2, status
            assert [is_ready(pod) for pod in pods] == [True, True], [pod["status"] for pod in pods]
            return pods

        return await patiently(rolled_out)

    async def spread(self):
        """One replica on each node. An earlier drain may have left both on one."""
        first, second = await self.settled()
        if first["spec"]["nodeName"] == second["spec"]["nodeName"]:
            await self._cluster.delete(first)
        assert {pod["spec"]["nodeName"] for pod in await self.settled()} == set(MACHINES)

    async def leader(self):
        async def holder():
            leases = await self._cluster.list("Lease", NAMESPACE, fields="metadata.name=caretaker")
            holders = [lease["spec"].get("holderIdentity", "") for lease in leases]
            pods = await self.pods()
            return next((pod for pod in pods for each in holders if pod["metadata"]["name"] in each), None)

        return await patiently(holder)

    async def machines(self):
        """The machine without the leader, which is the quicker to drain, and then the other."""
        node = (await self.leader())["spec"]["nodeName"]
        return sorted(MACHINES.values(), key=lambda machine: machine.name == node)

    async def request(self, method, path, **options):
        """Tries again as docs/using/calling.md tells a caller to, since replicas come and go."""
        service = await self._cluster.get("Service", "caretaker", NAMESPACE)
        url = f"http://{service['spec']['clusterIP']}:8080{path}"
        headers = {
            "Authorization": f"Bearer {self._cluster.sandbox.token(CALLER)}",
            **options.pop("headers", {}),
        }

        async def answered():
            try:
                async with httpx.AsyncClient(trust_env=False, timeout=20) as client:
                    response = await client.request(method, url, headers=headers, **options)
            except httpx.TransportError as error:
                raise AssertionError(repr(error)) from error
            assert response.status_code not in (429, 503), response.text
            return [response]

        (response,) = await patiently(answered)
        assert response.is_success, response.text
        return response.json()

    async def drain(self, machine, *, key=None, **options):
        headers = {"Idempotency-Key": key or self._cluster.unique("drain")}
        return await self.request(
            "POST", "/v1/drains", json={"nodes": [machine.name], **options}, headers=headers
        )

    async def current(self, drain, **query):
        return await self.request("GET", f"/v1/drains/{drain['id']}", params=query)

    async def succeeded(self, drain):
        async def ended():
            current = await self.current(drain, wait="10s")
            assert current["finishedAt"], current
            return current

        final = await patiently(ended)
        assert final["state"] == "succeeded", final
        return final

    async def blocker(self, drain, reason, pod):
        async def found():
            current = await self.current(drain)
            matching = [
                each for each in current["blockers"] if each["reason"] == reason and pod in str(each["pod"])
            ]
            assert matching, current
            return matching[0]

        return await patiently(found)


def restricted_namespace():
    return manifests.namespace(NAMESPACE, labels={"pod-security.kubernetes.io/enforce": "restricted"})
