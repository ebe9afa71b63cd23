"""Reading AWS's identifiers and answers."""

from types import SimpleNamespace

import pytest

from app.cloud import aws_assets
from app.cloud.aws import Aws
from app.cloud.config import CloudConfig

ID = "i-0123456789abcdef0"


@pytest.mark.parametrize(
    ("provider_id", "labels", "visible"),
    [
        (f"aws:///us-east-1a/{ID}", {}, True),
        (f"aws:///us-east-1-bos-1a/{ID}", {}, True),
        (f"aws:///us-east-12a/{ID}", {}, False),
        (f"aws:///eu-west-1a/{ID}", {"region": "us-east-1"}, False),
        (f"aws:////{ID}", {}, None),
        (f"aws:////{ID}", {"zone": "us-east-1b"}, True),
        (ID, {"region": "eu-west-1"}, False),
        ("aws:///us-east-1a/0123/fargate-ip-10-0-0-1", {}, False),
        ("", {"region": "us-east-1"}, False),
    ],
)
def test_a_node_is_in_the_region_only_if_it_says_so(provider_id, labels, visible):
    config = {"provider": "aws", "clusterId": "ci", "region": "us-east-1", "endpoint": "http://127.0.0.1:1"}
    labels = {f"topology.kubernetes.io/{level}": value for level, value in labels.items()}
    node = SimpleNamespace(provider_id=provider_id, labels=labels)
    assert Aws(CloudConfig.model_validate(config)).can_see(node) is visible


def test_only_routes_that_were_made_to_an_instance_or_interface_are_candidates():
    blackhole = {"State": "blackhole", "NetworkInterfaceId": "eni-1"}
    routes = [
        {**blackhole, "DestinationPrefixListId": "pl-1"},
        {**blackhole, "DestinationCidrBlock": "10.1.0.0/24", "NatGatewayId": "nat-1"},
        {**blackhole, "DestinationCidrBlock": "10.2.0.0/24", "Origin": "Advertisement"},
    ]
    (route,) = aws_assets.routes([{"RouteTableId": "rtb-1", "Routes": routes}])
    assert aws_assets.route_arguments(route.id) == {
        "RouteTableId": "rtb-1",
        "DestinationPrefixListId": "pl-1",
    }


def test_the_newest_revision_is_found_by_number():
    arns = [f"arn:aws:ecs:us-east-1:1:task-definition/vk_ci_web:{revision}" for revision in (10, 9)]
    assert [each.name for each in aws_assets.task_definitions(arns) if each.in_use] == ["vk_ci_web:10"]
