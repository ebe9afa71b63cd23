"""Why a cleanup may have found less than its author expected."""

import contextlib

from app.cache import live
from app.cache.kinds import kind_of
from app.cleanup.limits import Survey
from app.cleanup.namespaces import covers, inclusions, is_glob
from app.cleanup.rules.ttl import Ttl
from app.cleanup.targets.objects import ObjectTarget
from app.common.tasks import in_slices
from app.common.text import nearest, plural
from app.kube.errors import KubeError
from app.kube.resources import NAMESPACES


async def hints(target: object, survey: Survey) -> list[str]:
    if not isinstance(target, ObjectTarget):
        return []
    return [*await _unmatched_namespaces(target, survey), *await _unread_formats(target, survey)]


async def _unmatched_namespaces(target: ObjectTarget, survey: Survey) -> list[str]:
    """Only a caller with cluster-wide rights can name a namespace that is missing, so the near one is no secret."""
    dependencies = target.dependencies

    def unmatched(names: set[str]) -> list[str]:
        patterns = [
            each for each in inclusions(target.rule.namespaces) if not (survey.items and is_glob(each))
        ]
        return [
            pattern
            for pattern in patterns
            if not any(name and covers([pattern], name, dependencies.own_namespace) for name in names)
        ]

    known = {name for store in target.removable.values() for name in store.table.namespaces()}
    if dependencies.namespace or not unmatched(known):
        return []
    with contextlib.suppress(KubeError):  # a hint is not worth a failure
        async for records, _ in live.read_pages(dependencies.client, kind_of(NAMESPACES), ""):
            known |= {record.name for record in records}
        return [
            f"No namespace matches {pattern}." + (f" Did you mean {near}?" if near else "")
            for pattern in unmatched(known)
            for near in [nearest(pattern, known)]
        ]
    return []


async def _unread_formats(target: ObjectTarget, survey: Survey) -> list[str]:
    rule = target.rule
    if survey.items or not isinstance(rule, Ttl):
        return []
    count, markers = 0, dict[str, str]()
    for store in list(target.removable.values()):
        async for records in in_slices(target.in_scope(store)):
            for record in records:
                if (unread := rule.unread_markers(record)) and target.covers(record.namespace or record.name):
                    count, markers = count + 1, markers | unread
    if not count:
        return []
    formats = ", ".join(dict.fromkeys([*rule.formats, *markers.values()]))
    return [
        f"The rule does not read {' or '.join(markers)}, which is on {plural(count, 'object')}. "
        f"To read it, set formats to [{formats}]."
    ]
