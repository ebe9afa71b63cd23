"""The flags that `drain` and `maintain` share."""

from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.errors import Json
from app.cli.kubectl_flags import duration, node_names

DryRun = Annotated[
    str, Option(metavar="none|client|server", help="Show the plan and change nothing. May stand alone.")
]


def given(fields: Json) -> Json:
    """A flag that was left out is not sent, so that the service's default holds."""
    return {name: value for name, value in fields.items() if value is not None}


def node_choice(
    nodes: Annotated[list[str] | None, Argument(metavar="NODE", help="NAME or node/NAME.")] = None,
    selector: Annotated[str | None, Option("--selector", "-l", help="The nodes with these labels.")] = None,
) -> Json:
    selector = None if nodes and selector == "" else selector  # kubectl reads it as "not set"
    if bool(nodes) == (selector is not None):
        raise typer.BadParameter("give either node names or --selector")
    return {"nodes": node_names(nodes)} if nodes else {"nodeSelector": selector}


def drain_options(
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
    # Taken so that kubectl command lines work unchanged; the service pages its own lists.
    chunk_size: Annotated[int | None, Option(hidden=True)] = None,
    reason: Annotated[str | None, Option(help="Shown on the node and in its Events.")] = None,
    uncordon_on_failure: Annotated[bool | None, Option(help="Lift the cordon if the drain fails.")] = None,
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
) -> Json:
    fields = {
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
        "surge": surge,
        "waitForReplacements": wait_for_replacements,
        "waitForVolumeDetach": wait_for_volume_detach,
        "waitForJobs": wait_for_jobs,
        "waitForPods": wait_for_pods,
        "honorDoNotDisrupt": honor_do_not_disrupt,
        "deadline": duration(deadline),
    }
    return given(fields)
