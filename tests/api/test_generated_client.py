"""What somebody gets who generates a client from the stored OpenAPI document."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic.alias_generators import to_snake

from app.sandbox import manifests

PATH = Path(__file__).parents[2] / "openapi/openapi.json"
DOCUMENT = json.loads(PATH.read_text())
SCHEMAS = DOCUMENT["components"]["schemas"]
OPERATION_IDS = [each["operationId"] for path in DOCUMENT["paths"].values() for each in path.values()]
# Clients import these. Add to them freely; renaming one breaks every generated client.
PUBLISHED = """
ActionProgress AppDetail AppObject AppSummary AppSummaryPage Blocker CacheStatus Caller Claim ClaimPage
Cleanup CleanupItem CleanupItemPage CleanupPage CleanupRequest Container CordonRequest DanglingRoutesRule
DisabledFeature Drain DrainPage DrainPlan DrainRequest EnoSynthesisRule ExpressionRule ExternalApp
ExternalTarget FieldManager FinishedJobsRule FinishedPodsRule Freed Health HistoryEntry HistoryPage
HistoryTotal HistoryTotals Identity IdleDedicatedHostsRule IdleLease IdleLeasePage IdleLeaseRequest IdleRule
Incident IncidentPage Maintenance MaintenanceDrain MaintenanceNode MaintenancePage MaintenancePlan
MaintenanceRequest MissingParentRule Node NodePage NodeProgress NodeRelease ObjectReference OldReplicaSetsRule
OldTaskDefinitionsRule OrphanInstancesRule OrphanResourceGroupsRule ParentReference PinnedObject PlannedNode
PlannedPod Pod PodChange PodPage PolicyReference Probe Problem Progress Reaper ReaperPage ReaperTotals
RegisterAppRequest ReleaseRequest Replicas ResourceAmounts Restore RestoreItem RestoreItemPage RestorePage
RestoreRequest SavedAutoscaler ScalingRecord ScalingRecordPage ServiceStatus StaleInstanceRule StuckPodsRule
Surge TargetState TenantResources TerminatedNodesRule TouchRequest TouchResult Trial Trials Trigger
TriggerMatch TriggerNode TriggerPage TtlRule UndrainableWorkload UndrainableWorkloadPage UnregisteredAppsRule
UnusedRule VolumeType VolumeTypePage Window
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    (folder / "config.yaml").write_text("post_hooks: []")  # they only format
    generator = Path(sys.executable).with_name("openapi-python-client")
    options = ["--meta=none", "--config=config.yaml", "--output-path=caretaker_client", "--fail-on-warning"]
    run = subprocess.run(
        [generator, "generate", f"--path={PATH}", *options], cwd=folder, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder / "caretaker_client"


def test_the_generator_skips_no_route_and_no_model(package):
    routes = [file.stem for file in package.glob("api/*/[a-z]*.py")]
    assert sorted(routes) == sorted(map(to_snake, OPERATION_IDS))
    assert set(SCHEMAS) <= set(importlib.import_module("caretaker_client.models").__all__)


def test_names_are_plain_and_stay():
    assert [name for name in OPERATION_IDS if not re.fullmatch("[a-z]+([A-Z][a-z]+)+", name)] == []
    assert sorted(SCHEMAS) == PUBLISHED.split()


def test_every_field_of_an_answer_is_required():
    answers = {name: each for name, each in SCHEMAS.items() if each.get("additionalProperties") is not False}
    assert {"Drain", "Cleanup", "Problem", "NodePage"} <= set(answers)
    assert [name for name, each in answers.items() if each["required"] != list(each["properties"])] == []


async def test_a_generated_client_starts_and_follows_a_drain(package, api, cluster, sandbox, eventually):
    from caretaker_client import AuthenticatedClient
    from caretaker_client.api.drains import follow_drain, get_drain, start_drain
    from caretaker_client.models import Drain, DrainRequest, DrainState, Problem

    node = await cluster.add_node()
    await cluster.run(manifests.deployment("web", 2))
    await cluster.run(manifests.pdb("web", max_unavailable=1))
    await cluster.add_node("spare")
    request = DrainRequest(nodes=[node], reason="kernel upgrade")

    async with AuthenticatedClient(api.url, sandbox.token(), httpx_args={"trust_env": False}) as client:

        async def start():
            started = await start_drain.asyncio(client=client, body=request, idempotency_key="upgrade")
            assert isinstance(started, Drain), started  # 404 until the cache has the node
            return started

        drain = await eventually(start)
        assert (await start()).id == drain.id
        stream = await follow_drain.asyncio(drain.id, client=client)
        events = [Drain.from_dict(json.loads(data)) for data in re.findall("^data: (.*)", stream, re.M)]
        ended = await get_drain.asyncio(drain.id, client=client, wait="30s")
        missing = await get_drain.asyncio("no-such-drain", client=client)

    assert events[-1].state == ended.state == DrainState.SUCCEEDED
    assert ended.progress.done == 2
    assert ended.finished_at >= ended.created_at
    assert await cluster.pods_on(node) == []
    assert isinstance(missing, Problem)
    assert missing.type_ == "urn:caretaker:problem:not-found"
