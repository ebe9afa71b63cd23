"""`caretaker cleanup`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.client import Client, operation_path
from app.cli.errors import Json
from app.cli.follow import run_with_items
from app.cli.kubectl_flags import duration
from app.cli.options import IdempotencyKey, Remote, calls_service
from app.cli.output import Output, plural


@calls_service
def cleanup(
    remote: Remote,
    type: Annotated[str | None, Argument(metavar="TYPE", help="A rule's type, such as finishedPods.")] = None,
    namespaces: Annotated[
        list[str] | None, Option("--namespace", "-n", help="A name or a glob. Repeat it, or use commas.")
    ] = None,
    all_namespaces: Annotated[
        bool, Option("--all-namespaces", "-A", help="Every namespace but kube-* and Caretaker's own.")
    ] = False,
    namespace_selector: Annotated[
        str | None, Option(metavar="SELECTOR", help="Only in namespaces with these labels.")
    ] = None,
    selector: Annotated[
        str | None, Option("--selector", "-l", help="Only objects with these labels.")
    ] = None,
    older_than: Annotated[str | None, Option(metavar="DURATION", help="The rule's olderThan.")] = None,
    kinds: Annotated[
        list[str] | None, Option("--kind", help="A kind that the rule deletes. Repeat it, or use commas.")
    ] = None,
    where: Annotated[str | None, Option(metavar="CEL", help="For expression: what must be true.")] = None,
    jmespath: Annotated[str | None, Option(metavar="EXPRESSION", help="In place of --where.")] = None,
    age_from: Annotated[
        str | None, Option(metavar="CEL", help="For expression: the time that --older-than counts from.")
    ] = None,
    keep_last: Annotated[int | None, Option(metavar="N", help="How many of the newest stay.")] = None,
    group_by: Annotated[
        str | None, Option(metavar="CEL", help="For expression: the group that --keep-last counts in.")
    ] = None,
    default_ttl: Annotated[
        str | None, Option(metavar="DURATION", help="For ttl: the life of an object that has no marker.")
    ] = None,
    count_from: Annotated[
        str | None, Option(metavar="ANNOTATION", help="For ttl and unused: an annotation with a later start.")
    ] = None,
    min_age: Annotated[
        str | None, Option(metavar="DURATION", help="For unused and missingParent: what is younger stays.")
    ] = None,
    include_managed: Annotated[
        bool, Option("--include-managed", help="For unused: also what Helm, Argo CD or Flux manages.")
    ] = False,
    ignore_kinds: Annotated[
        list[str] | None, Option("--ignore-kind", help="For unused: a kind or an API group not to search.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="FIELD=VALUE", help="Any other field of the rule, as YAML.")
    ] = None,
    file: Annotated[
        Path | None, Option("--filename", "-f", help="A rule in a YAML file, or - for standard input.")
    ] = None,
    reaper: Annotated[str | None, Option(metavar="NAME", help="Use a configured reaper's rule.")] = None,
    apply: Annotated[
        bool, Option(help="Delete without asking. The rule's maxDeletions still holds.")
    ] = False,
    apply_preview: Annotated[
        str | None, Option(metavar="ID", help="Delete what an earlier preview listed, if it still matches.")
    ] = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Preview what a rule would delete, then apply it."""
    from app.cli.commands.cleanup_rule import rule_from_file, rule_from_flags  # late: YAML is slow to load

    if sum(source is not None for source in (type, file, reaper, apply_preview)) != 1:
        raise typer.BadParameter("give exactly one of TYPE, --filename, --reaper and --apply-preview")
    if all_namespaces:
        if any(not name.strip().startswith("!") for value in namespaces or () for name in value.split(",")):
            raise typer.BadParameter(
                "beside --all-namespaces, --namespace may only exclude, as in -n '!prod'"
            )
        namespaces = ["*", *(namespaces or ())]
    fields = {
        "namespaces": _listed(namespaces),
        "namespaceSelector": namespace_selector,
        "selector": selector,
        "olderThan": duration(older_than),
        "kinds": _listed(kinds),
        "where": where,
        "jmespath": jmespath,
        "ageFrom": age_from,
        "keepLast": keep_last,
        "groupBy": group_by,
        "defaultTtl": duration(default_ttl),
        "countFrom": count_from,
        "minAge": duration(min_age),
        "includeManaged": include_managed or None,
        "ignoreKinds": _listed(ignore_kinds),
    }
    given = {name: value for name, value in fields.items() if value is not None}
    if type is None and (given or settings):
        raise typer.BadParameter("a rule's own flags, such as --namespace and --set, go only with TYPE")
    if apply_preview is not None and not apply_preview.startswith("cleanup-"):
        raise typer.BadParameter(f"{apply_preview!r} is not a cleanup's id", param_hint="--apply-preview")

    if apply_preview is not None:
        remote.run(_run, f"{operation_path(apply_preview)}/apply", None, idempotency_key)
        return
    request: Json
    if type is not None:
        request = {"rule": rule_from_flags({"type": type, **given}, settings or [])}
    else:
        request = {"reaper": reaper} if file is None else {"rule": rule_from_file(file)}
    # Applying a preview overrides maxDeletions, which only a person who has read it may do.
    # So --apply is one real run, not a preview applied unseen.
    if apply:
        remote.run(_run, "/v1/cleanups", {**request, "dryRun": False}, idempotency_key)
    else:
        remote.run(_preview, {**request, "dryRun": True}, idempotency_key)


def _listed(values: list[str] | None) -> list[str] | None:
    return [name.strip() for value in values or () for name in value.split(",")] or None


async def _preview(client: Client, output: Output, request: Json, key: str | None) -> None:
    preview = await _run(client, output, "/v1/cleanups", request, key)
    count = preview.get("applicable") or preview["counts"].get("wouldDelete", 0)  # older services lack it
    if not count:
        output.say("Nothing to delete yet." if preview["counts"].get("pending") else "Nothing to delete.")
    elif client.local and preview["rule"].get("undoFor"):  # local mode has said why it cannot apply this
        output.say("Nothing was deleted.")
    elif output.can_ask and await output.confirm(f"Delete {plural(count, 'object')}?"):
        await _run(client, output, f"{operation_path(preview['id'])}/apply", None, None)
    elif client.local:
        output.say("Nothing was deleted. To delete what matches, add --apply")
    else:
        again = f"{client.command} cleanup --apply-preview {preview['id']}"
        output.say(f"Nothing was deleted. To apply this preview: {again}")


async def _run(client: Client, output: Output, path: str, body: Json | None, key: str | None) -> Json:
    operation = await run_with_items(client, output, path, body, key)
    if operation["counts"].get("failed"):
        output.error(f"{plural(operation['counts']['failed'], 'object')} could not be deleted")
        raise typer.Exit(1)
    return operation
