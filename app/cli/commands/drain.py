"""`caretaker drain`"""

from typing import Annotated

import typer
from typer import Argument, Option

from app.cli import reports
from app.cli.client import Client
from app.cli.errors import CommandError, Json
from app.cli.follow import follow, has_ended, start
from app.cli.kubectl_flags import duration, is_dry_run, node_names
from app.cli.options import IdempotencyKey, Remote, calls_service
from app.cli.output import Output, plural
from app.cli.plan import flag_advice, show_plan


@calls_service
def drain(
    remote: Remote,
    nodes: Annotated[list[str] | None, Argument(metavar="NODE", help="NAME or node/NAME.")] = None,
    selector: Annotated[
        str | None, Option("--selector", "-l", help="Drain the nodes with these labels.")
    ] = None,
    pod_selector: Annotated[str | None, Option(help="Remove only the pods with these labels.")] = None,
    force: Annotated[bool | None, Option(help="Allow pods that nothing will recreate.")] = None,
    ignore_daemonsets: Annotated[
        bool | None, Option(help="Leave DaemonSet pods in place. On by default, unlike in kubectl.")
    ] = None,
    delete_emptydir_data: Annotated[bool | None, Option(help="Allow pods that have an emptyDir.")] = None,
    grace_period: Annotated[
        int | None, Option(metavar="SECONDS", help="Time for each pod to stop. Negative: the pod's own.")
    ] = None,
    timeout: Annotated[
        str | None, Option(metavar="DURATION", help="Limit for each node: 1h by default, 0 for none.")
    ] = None,
    give_up_after: Annotated[
        str | None,
        Option(
            metavar="DURATION", help="Fail a node that waiting has not helped for this long. Off by default."
        ),
    ] = None,
    disable_eviction: Annotated[
        bool | None, Option(help="Delete instead of evicting, which bypasses disruption budgets.")
    ] = None,
    skip_wait_for_delete_timeout: Annotated[
        int | None, Option(metavar="SECONDS", help="Stop waiting for a pod this far past its deletion time.")
    ] = None,
    dry_run: Annotated[
        str, Option(metavar="none|client|server", help="Show the plan and change nothing. May stand alone.")
    ] = "none",
    # Taken so that kubectl command lines work unchanged; the service pages its own lists.
    chunk_size: Annotated[int | None, Option(hidden=True)] = None,
    reason: Annotated[str | None, Option(help="Shown on the node and in its Events.")] = None,
    uncordon_on_failure: Annotated[bool | None, Option(help="Lift the cordon if the drain fails.")] = None,
    max_parallel_nodes: Annotated[int | None, Option(help="Nodes to drain at once: 1 by default.")] = None,
    surge: Annotated[
        bool | None, Option(help="Start a replacement first where a Deployment would block or go down.")
    ] = None,
    wait_for_replacements: Annotated[
        bool | None,
        Option(help="Move one pod of an owner at a time, the next when its replacement is Ready."),
    ] = None,
    wait_for_volume_detach: Annotated[
        bool | None, Option(help="Wait until the evicted pods' volumes are detached.")
    ] = None,
    wait_for_jobs: Annotated[bool | None, Option(help="Let the running pods of Jobs finish.")] = None,
    wait_for_pods: Annotated[
        str | None, Option(metavar="SELECTOR", help="Let the running pods with these labels finish.")
    ] = None,
    honor_do_not_disrupt: Annotated[
        bool | None, Option(help="Wait for pods marked do-not-disrupt, safe-to-evict=false or keep.")
    ] = None,
    deadline: Annotated[
        str | None,
        Option(
            metavar="DURATION", help="Delete pods in time to be done by then, whatever budgets and marks say."
        ),
    ] = None,
    idempotency_key: IdempotencyKey = None,
    wait: Annotated[bool, Option(help="Follow the drain to its end.")] = True,
) -> None:
    """Drain nodes and follow the progress.

    Takes the flags of kubectl drain as kubectl spells them, --flag=false included.
    """
    selector = None if nodes and selector == "" else selector  # kubectl reads it as "not set"
    if bool(nodes) == (selector is not None):
        raise typer.BadParameter("give either node names or --selector")
    fields = {
        "nodes": node_names(nodes) if nodes else None,
        "nodeSelector": selector,
        # kubectl reads an empty pod selector, and a skip timeout below 1, as "not set".
        "podSelector": pod_selector or None,
        "skipWaitForDeleteTimeout": max(skip_wait_for_delete_timeout or 0, 0) or None,
        "force": force,
        "ignoreDaemonSets": ignore_daemonsets,
        "deleteEmptyDirData": delete_emptydir_data,
        "gracePeriodSeconds": grace_period,
        "timeout": duration(timeout),
        "giveUpAfter": duration(give_up_after),
        "disableEviction": disable_eviction,
        "reason": reason,
        "uncordonOnFailure": uncordon_on_failure,
        "maxParallelNodes": max_parallel_nodes,
        "surge": surge,
        "waitForReplacements": wait_for_replacements,
        "waitForVolumeDetach": wait_for_volume_detach,
        "waitForJobs": wait_for_jobs,
        "waitForPods": wait_for_pods,
        "honorDoNotDisrupt": honor_do_not_disrupt,
        "deadline": duration(deadline),
    }
    request = {name: value for name, value in fields.items() if value is not None}
    if is_dry_run(dry_run):
        remote.run(_plan, request)
    else:
        remote.run(_drain, request, idempotency_key, wait=wait)


async def _plan(client: Client, output: Output, request: Json) -> None:
    plan = await client.post("/v1/drains/plan", request)
    output.document(plan)
    if not output.is_json:
        show_plan(output, plan)
    if plan["verdict"] in ("refused", "blocked"):
        raise typer.Exit(1)


async def _drain(client: Client, output: Output, request: Json, key: str | None, *, wait: bool) -> None:
    try:
        operation = await start(client, output, "/v1/drains", request, key)
    except CommandError as error:
        if advice := flag_advice(error.problem.get("blockers") or []):
            raise CommandError(f"{error}\n{advice}", problem=error.problem) from error
        raise
    replay = reports.note_replay(output, operation, key)
    is_history = bool(replay) and has_ended(operation)
    if wait:
        operation = await follow(client, output, operation) | replay
    output.document(operation)
    if not has_ended(operation):
        output.say(f"{operation['id']} accepted. Follow it: caretaker status {operation['id']} --follow")
        return
    reports.show_warnings(output, operation)
    if is_history:
        await _report_replayed(client, output, operation)
        return
    for node in operation["nodes"]:
        if node["state"] == "succeeded":
            _report_drained(output, node)
    reports.require_success(output, operation)


def _report_drained(output: Output, node: Json) -> None:
    if count := node.get("stayingPods"):
        stay = "1 pod stays" if count == 1 else f"{count} pods stay"
        output.say(f"node/{node['name']} drained of the selected pods; {stay}", "yellow")
    else:
        output.say(f"node/{node['name']} drained", "green")


async def _report_replayed(client: Client, output: Output, drain: Json) -> None:
    """Show the nodes as they are now. An open one fails the command, since a script would go on to reboot it."""
    open_nodes = unread = 0
    for node in drain["nodes"]:
        past = "was drained then" if node["state"] == "succeeded" else "was not drained"
        try:
            view = await client.get(f"/v1/nodes/{node['name']}")
        except CommandError as error:
            status = error.problem.get("status")
            unread += status not in (403, 404)  # a caller who may not read nodes could never succeed
            present = "It no longer exists." if status == 404 else f"Its present state is unknown: {error}"
        else:
            open_nodes += not view["cordoned"]
            state = "cordoned" if view["cordoned"] else "uncordoned"
            present = f"It is now {state}, with {plural(view['podCount'], 'pod')}."
        output.say(f"node/{node['name']} {past}. {present}")
    reports.require_success(output, drain)
    if open_nodes:
        output.error("Not every node is still cordoned. To drain again, use a new --idempotency-key.")
    elif unread:
        output.error("Not every node is known to be cordoned still. Run the command again.")
    if open_nodes or unread:
        raise typer.Exit(1)
