"""moto's server on loopback, behind a proxy that supplies the documented replies that moto lacks."""

import asyncio
import json
import re
import sys
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode
from xml.etree import ElementTree

import aiohttp
from aiobotocore.session import get_session
from aiohttp import web

from app.sandbox.processes import ProcessGroup, free_ports
from tests.support.waiting import eventually

REGION = "us-east-1"
ZONE = "us-east-1a"
OWNER = "caretaker.internal/cluster"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "BOTO_CONFIG": "/dev/null",
}
_LISTS = {
    "DescribeInstances": "reservationSet",
    "DescribeRouteTables": "routeTableSet",
    "DescribeHosts": "hostSet",
}
_PAGE = 3
_LONG_AGO = "2020-01-01T00:00:00Z"


@contextmanager
def moto_server():
    port, group = free_ports(1)[0], ProcessGroup()
    try:
        command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
        group.start("moto", command, {**ENVIRONMENT, "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"})
        yield f"http://127.0.0.1:{port}"
    finally:
        group.close()


def reply(text, status=200):
    return web.Response(status=status, text=text)


def refusal(status, code):
    error = f"<Error><Code>{code}</Code><Message>injected</Message></Error>"
    return reply(f"<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>", status)


@dataclass
class Call:
    action: str
    params: dict

    @property
    def token(self):
        return self.params.get("NextToken") or self.params.get("nextToken")

    @property
    def begins_listing(self):
        return self.action == "DescribeInstances" and not self.token and not self.names("instance-id")

    def names(self, value):
        return value in self.params.values()


class AwsAccount:
    """Tests act on moto directly. The service goes through the proxy, where every list comes in small pages."""

    def __init__(self, moto_url, cluster_id):
        self.cluster_id = cluster_id
        self.calls = []
        self.intercept = None  # awaited with each call; what it returns is the reply
        self.young = set()  # all other instances and hosts were made long ago
        self.settings = {}  # more of the configuration's `cloud` section
        self.hidden = set()  # instances that only IncludeManagedResources shows
        self.blackholes = set()  # destinations
        self.additions = {}  # XML to add to an instance or host, by its id
        self._moto = moto_url
        self._pages = {}
        self._lists = {}

    async def __aenter__(self):
        self._stack = stack = AsyncExitStack()
        self._http = await stack.enter_async_context(aiohttp.ClientSession())
        session = get_session()
        self.ec2, self.ecs = [
            await stack.enter_async_context(session.create_client(name, REGION, endpoint_url=self._moto))
            for name in ("ec2", "ecs")
        ]
        self.ec2.meta.events.register("after-call", self._forget_lists)
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        await eventually(self._listening, timeout=90)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def config(self, *reapers):
        cloud = {"provider": "aws", "clusterId": self.cluster_id, "region": REGION, "endpoint": self.url}
        return {"cloud": cloud | self.settings, "reapers": list(reapers)}

    def tags(self, resource_type, tags=None):
        tags = {OWNER: self.cluster_id, **(tags or {})}
        pairs = [{"Key": key, "Value": value} for key, value in tags.items() if value is not None]
        return {"TagSpecifications": [{"ResourceType": resource_type, "Tags": pairs}]} if pairs else {}

    async def launch(self, tags=None, **options):
        answer = await self.ec2.run_instances(
            ImageId="ami-12345678", MinCount=1, MaxCount=1, **self.tags("instance", tags), **options
        )
        return answer["Instances"][0]["InstanceId"]

    async def instances(self, ids):
        answer = await self.ec2.describe_instances(InstanceIds=list(ids))
        return {each["InstanceId"]: each for group in answer["Reservations"] for each in group["Instances"]}

    async def terminated(self, named):
        """The names of those instances, given by name, that are terminated."""
        found = await self.instances(named.values())
        return {name for name, id_ in named.items() if found[id_]["State"]["Name"] == "terminated"}

    def sent(self, action, parameter):
        return sorted(call.params[parameter] for call in self.calls if call.action == action)

    async def _listening(self):
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", int(self._moto.rpartition(":")[2]))
        except OSError:
            return False
        writer.close()
        return True

    async def _handle(self, request):
        body, target = await request.text(), request.headers.get("X-Amz-Target")
        params = json.loads(body) if target else dict(parse_qsl(body))
        call = Call(target.rpartition(".")[2] if target else params["Action"], params)
        self.calls.append(call)
        if self.intercept and (answer := await self.intercept(call)) is not None:
            return answer
        if call.token:
            return reply(self._pages[call.token])
        whole = {key: value for key, value in params.items() if key.lower() != "maxresults"}
        headers = {key: value for key, value in request.headers.items() if key.lower() != "content-length"}
        body = json.dumps(whole) if target else urlencode(whole)
        status, text = await self._ask_moto(call, body, headers)
        if status == 200 and call.action in _LISTS:
            text = self._ec2_pages(call, text)
        elif status == 200 and call.action == "ListTaskDefinitions":
            text = self._paged(
                json.loads(text)["taskDefinitionArns"],
                lambda arns, token: json.dumps({"taskDefinitionArns": arns, "nextToken": token}),
            )
        return reply(text, status)

    async def _ask_moto(self, call, body, headers):
        """moto is slow to render a list, so each is kept until anything else is asked of it."""
        lists = self._lists
        if body not in lists:
            async with self._http.post(self._moto, data=body, headers=headers) as upstream:
                lists[body] = upstream.status, await upstream.text()
        if call.action not in _LISTS:
            self._forget_lists()
        return lists[body]

    def _forget_lists(self, **_):
        self._lists = {}

    def _ec2_pages(self, call, text):
        root, key = ElementTree.fromstring(re.sub(r' xmlns="[^"]*"', "", text)), _LISTS[call.action]
        for item in list(root.iter("item")):
            id_ = item.findtext("hostId") or item.findtext("instanceId")
            for time in (*item.findall("launchTime"), *item.findall("allocationTime")):
                time.text = time.text if id_ in self.young else _LONG_AGO
                for addition in ElementTree.fromstring(f"<all>{self.additions.get(id_, '')}</all>"):
                    for replaced in item.findall(addition.tag):
                        item.remove(replaced)
                    item.append(addition)
            if {
                item.findtext("destinationCidrBlock"),
                item.findtext("destinationIpv6CidrBlock"),
            } & self.blackholes:
                item.find("state").text = "blackhole"
        hidden = () if call.params.get("IncludeManagedResources") == "true" else self.hidden
        entries = [ElementTree.tostring(item, encoding="unicode") for item in root.find(key)]

        def render(page, token):
            more = f"<nextToken>{token}</nextToken>" if token else ""
            return f"<{root.tag}><{key}>{''.join(page)}</{key}>{more}</{root.tag}>"

        return self._paged([entry for entry in entries if not any(id_ in entry for id_ in hidden)], render)

    def _paged(self, entries, render):
        token = None
        if len(entries) > _PAGE:
            rest = self._paged(entries[_PAGE:], render)
            token = f"page-{len(self._pages)}"
            self._pages[token] = rest
        return render(entries[:_PAGE], token)
