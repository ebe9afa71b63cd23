"""Policies, and teams with rights in one namespace."""

from app.sandbox import manifests
from app.sandbox.client import ApiError
from tests.support.records import API_VERSION
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
EXPIRED = {"caretaker.internal/expires": "2020-01-01"}
KEPT = {"caretaker.internal/keep": "true"}
TTL = {"type": "ttl", "kinds": ["configmaps"]}


def policy(name, rule, *, account="janitor", namespace=None, **spec):
    spec = {"serviceAccountName": account, "rule": rule, **spec}
    place = {"namespace": namespace} if namespace else {}
    return manifests.manifest(API_VERSION, "ReaperPolicy", name, spec=spec, **place)


def cluster_policy(name, rule, **spec):
    return manifests.manifest(API_VERSION, "ClusterReaperPolicy", name, spec={"rule": rule, **spec})


def may(verbs, *resources, **more):
    """An RBAC rule. The resources are plural.group, all of one group."""
    plurals = [each.partition(".")[0] for each in resources]
    group = resources[0].partition(".")[2]
    return {"apiGroups": [group], "resources": plurals, "verbs": verbs.split(), **more}


async def until_allowed(cluster, name, rule, namespace, allowed=True):
    attributes = {
        "verb": rule["verbs"][0],
        "group": rule["apiGroups"][0],
        "resource": rule["resources"][0],
        "name": rule.get("resourceNames", [""])[0],
        "namespace": namespace,
    }
    review = {"spec": {"user": f"system:serviceaccount:{namespace}:{name}", "resourceAttributes": attributes}}

    async def holds():
        answer = await cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
        return answer["status"]["allowed"] == allowed

    await eventually(holds)


async def account(cluster, name, *rules, namespace=None, everywhere=False):
    """Makes a ServiceAccount with these rights in its namespace, and returns its binding."""
    namespace = namespace or cluster.namespace
    kind, role, place = (
        ("ClusterRole", cluster.unique(name), {}) if everywhere else ("Role", name, {"namespace": namespace})
    )
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    await cluster.create(manifests.manifest("v1", "ServiceAccount", name, namespace=namespace))
    await cluster.create(manifests.manifest(f"{RBAC}/v1", kind, role, rules=list(rules), **place))
    created = await cluster.create(
        manifests.manifest(f"{RBAC}/v1", f"{kind}Binding", role, **binding, **place)
    )
    await until_allowed(cluster, name, rules[0], namespace)
    return created


async def headers_of(cluster, name, namespace=None):
    return {"Authorization": f"Bearer {await cluster.service_account_token(name, namespace)}"}


def conditions(status):
    return {each["type"]: each for each in status["conditions"]}


async def status_where(cluster, applied, holds=lambda status: True):
    """The status that answers its present spec."""

    async def check():
        current = await cluster.refresh(applied)
        status = current.get("status", {})
        assert status.get("observedGeneration") == current["metadata"]["generation"] and holds(status), (
            current
        )
        return status

    return await eventually(check)


async def ready_for(cluster, applied, reason):
    """The message of its condition `Ready`, once that has this reason."""
    status = await status_where(
        cluster, applied, lambda status: conditions(status)["Ready"]["reason"] == reason
    )
    ready = conditions(status)["Ready"]
    assert ready["status"] == str(reason in ("Armed", "NotArmed", "Paused"))
    return ready["message"]


async def refusal(client, manifest):
    """Why the API server would not create it, or None."""
    path = await client.path(f"{API_VERSION}/{manifest['kind']}")
    try:
        await client.request("POST", f"{path}?dryRun=All", manifest)
    except ApiError as error:
        return str(error)
    return None


async def until_admission_is_in_force(cluster):
    await eventually(lambda: refusal(cluster, policy("probe", TTL | {"selectr": "a"})))
    await eventually(
        lambda: refusal(cluster, cluster_policy("probe", TTL | {"namespaces": ["a"], "selectr": "a"}))
    )
