"""Turns kube-janitor's rules and flags into unarmed reapers. Where the two cannot agree, the reapers keep more."""

import io
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from pydantic import ValidationError

from app.cache.records.base import is_cached_for_secrets
from app.cleanup.expressions.language import jmespath_fields, parse_jmespath
from app.cleanup.models import ReaperConfig
from app.common.durations import UNIT_SECONDS
from app.common.models import DNS_LABEL, explain
from app.common.yaml_loader import YamlError, read_yaml
from app.config.kinds import BUILT_IN

_BY_PLURAL = {full.partition(".")[0]: full for full in BUILT_IN}
_ALIASES = {alias for aliases in BUILT_IN.values() for alias in aliases} - set(_BY_PLURAL)
# What `all` stands for: the kinds that every cluster has, of those that kube-janitor looks at.
_USUAL = """
    configmaps controllerrevisions cronjobs daemonsets deployments endpoints endpointslices events
    horizontalpodautoscalers ingresses jobs leases limitranges namespaces networkpolicies persistentvolumeclaims
    poddisruptionbudgets pods podtemplates replicasets replicationcontrollers resourcequotas rolebindings roles
    secrets serviceaccounts services statefulsets
"""
_NAMESPACED = {*_USUAL.split(), "csistoragecapacities", "resourceclaims", "resourceclaimtemplates"}
_CLAIMS = "persistentvolumeclaims"
_UNMARKED = '!(metadata.annotations."janitor/ttl" || metadata.annotations."janitor/expires")'
_UNUSED_CLAIM = re.compile(r"(?:(?:^|&&)[\s(]*_context\.pvc_is_not_(?:mounted|referenced)[\s)]*)+")


class CannotImport(Exception):
    pass


@dataclass(frozen=True)
class Flags:
    include_resources: str
    exclude_resources: str
    include_namespaces: str
    exclude_namespaces: str
    deployment_time_annotation: str | None = None
    delete_notification: int | None = None


class JanitorRule(NamedTuple):
    id: str
    resources: tuple[str, ...]
    jmespath: str
    ttl: str
    seconds: float  # infinite if it keeps for ever

    def why_blind(self, plural: str) -> str | None:
        """Why the rule `expression` could not tell what this rule matches."""
        fields = jmespath_fields(self.jmespath)
        hidden = {"_context", "managedFields"}
        hidden |= {"data", "annotations", "immutable"} if plural == "secrets" else set()
        return f"reads {min(fields & hidden)}, which an expression cannot see" if fields & hidden else None

    @property
    def negation(self) -> str:
        """kube-janitor takes a result of zero for false, and JMESPath's own `!` takes it for true."""
        if _is_boolean(parse_jmespath(self.jmespath).parsed):
            return f"!({self.jmespath})"
        return f"(!({self.jmespath}) || ({self.jmespath}) == `0`)"


def _is_boolean(node: Any) -> bool:
    if node["type"] in ("and_expression", "or_expression"):
        return all(map(_is_boolean, node["children"]))
    if node["type"] == "function_expression":
        return node["value"] in ("contains", "starts_with", "ends_with")
    return node["type"] in ("comparator", "not_expression")


def read_rules(file: BinaryIO, source: object) -> list[JanitorRule]:
    """The file may also be the ConfigMap that holds the rules."""
    try:
        match document := read_yaml(file, source)[1]:
            case {"kind": "ConfigMap", "data": dict(data)} if len(data) == 1:
                [(key, text)] = data.items()
                document = read_yaml(io.BytesIO(str(text).encode(errors="replace")), f"{source}:{key}")[1]
    except YamlError as error:
        raise CannotImport(str(error)) from error
    if not isinstance(document, dict) or not isinstance(document.get("rules"), list):
        raise CannotImport(f"{source}: expected the key `rules`, with a list of rules")
    rules = []
    for number, entry in enumerate(document["rules"], 1):
        try:
            rules.append(_rule(entry))
        except ValueError as error:
            raise CannotImport(f"{source}: rule {number}: {error}") from error
    return rules


def _rule(entry: Any) -> JanitorRule:
    if not isinstance(entry, dict):
        raise ValueError("expected id, resources, jmespath and ttl")
    for key in ("id", "jmespath", "ttl"):
        if not isinstance(entry.get(key), str):
            raise ValueError(f"{key} is required, as text")
    resources = entry.get("resources")
    if not isinstance(resources, list) or not all(isinstance(each, str) for each in resources):
        raise ValueError("resources is required, as a list such as [deployments]")
    if not re.fullmatch("[a-z][a-z0-9-]*", entry["id"]):
        raise ValueError(f"the id {entry['id']!a:.80} must be lower-case letters, digits and '-'")
    if not (ttl := re.fullmatch("([0-9]{1,20})([smhdw])|(?i:forever)", entry["ttl"])):
        raise ValueError(f"the ttl {entry['ttl']!a:.60} must be forever, or one number with s, m, h, d or w")
    try:
        parse_jmespath(entry["jmespath"])
    except ValueError as error:
        raise ValueError(f"jmespath: {error}") from None
    seconds = (ttl[1] and int(ttl[1]) * UNIT_SECONDS[ttl[2]]) or math.inf  # zero, too, means for ever
    return JanitorRule(entry["id"], tuple(resources), entry["jmespath"].strip(), entry["ttl"], seconds)


@dataclass
class Import:
    rules: list[JanitorRule]
    flags: Flags
    reapers: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was not carried over

    def __post_init__(self) -> None:
        """Raises `CannotImport` if nothing can be carried over."""
        self._common: dict[str, Any] = {"namespaces": self._namespaces()}
        annotation = self.flags.deployment_time_annotation
        self._start = {"countFrom": annotation} if annotation else {}
        if self.flags.delete_notification:
            self._common["warnBefore"] = self.flags.delete_notification
            self._note(
                "--delete-notification became warnBefore, so objects go that much later than they did."
            )
        self._kinds = self._find_kinds()
        self._add_markers()
        for position, rule in enumerate(self.rules):
            self._add_rule(rule, self.rules[:position])
        if not self.reapers:
            raise CannotImport(" ".join(["Nothing can be carried over.", *self.notes]))
        self._note(
            "An object with janitor/expires is judged by no rule, and if it also has janitor/ttl the later one "
            "counts. kube-janitor deleted it at the earliest of these times."
        )

    def _note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _namespaces(self) -> list[str]:
        included, excluded = _split(self.flags.include_namespaces), _split(self.flags.exclude_namespaces)
        for name in included + excluded:
            if not re.fullmatch(DNS_LABEL, name):
                raise CannotImport(
                    f"{name!a:.80} is not a namespace's name, and kube-janitor takes no patterns"
                )
        if "all" in included:
            self._note(
                "`*` leaves out the namespaces kube-* and Caretaker's own. Name any that you want cleaned."
            )
            return ["*", *(f"!{name}" for name in excluded)]
        if not (names := [name for name in included if name not in excluded]):
            raise CannotImport("The flags leave no namespace to clean.")
        return names

    def _find_kinds(self) -> dict[str, str]:
        """By plural, the name that a rule takes."""
        included = _split(self.flags.include_resources)
        named = [name for name in included if name != "all"]
        if "all" in included:
            in_rules = (name for rule in self.rules for name in rule.resources if name != "*")
            named = [*named, *_USUAL.split(), *(name for name in in_rules if "." not in name)]
            self._note(
                "A reaper names its kinds, so `all` and `*` became the built-in kinds and those that rules name. "
                "Add custom kinds like this: --include-resources=all,widgets.example.com"
            )
        excluded = {name.partition(".")[0] for name in _split(self.flags.exclude_resources)}
        kinds: dict[str, str] = {}
        for name in named:
            plural, _, group = name.partition(".")
            if plural in excluded or plural in kinds:
                continue
            if plural in _ALIASES or not re.fullmatch("[a-z][-a-z0-9]*", plural):
                self._note(
                    f"{name!a:.80} is left out: kube-janitor takes only plurals, so it matched nothing."
                )
            elif plural in _BY_PLURAL and plural not in _NAMESPACED and not group:
                self._note(f"{name} are left out: they have no namespace, so kube-janitor passed them over.")
            else:
                kinds[plural] = name if group else _BY_PLURAL.get(plural, plural)
                if not group and plural not in _BY_PLURAL:
                    self._note(
                        f"Write {plural} with its group, as {plural}.example.com; the chart needs that."
                    )
        annotation = self.flags.deployment_time_annotation
        if annotation and not is_cached_for_secrets(annotation) and kinds.pop("secrets", None):
            self._note(f"secrets are left out, because Caretaker does not read {annotation} on a Secret.")
        return dict(sorted(kinds.items()))

    def _add_markers(self) -> None:
        self._add("janitor-markers", "ttl", list(self._kinds), {"formats": ["kubeJanitor"], **self._start})

    def _add_rule(self, rule: JanitorRule, earlier: list[JanitorRule]) -> None:
        for name in rule.resources:
            if "." in name:
                self._note(
                    f"Rule {rule.id}: kube-janitor takes only plurals, so {name!a:.80} matched nothing."
                )
        if rule.seconds == math.inf:
            return  # it only keeps its matches from the later rules
        by_condition: dict[str, list[str]] = {}
        for plural in self._kinds:
            if {plural, "*"} & set(rule.resources):
                before = [each for each in earlier if {plural, "*"} & set(each.resources)]
                if condition := self._condition(rule, plural, before):
                    by_condition.setdefault(condition, []).append(plural)
        for condition, plurals in by_condition.items():
            fields = {"jmespath": condition, "olderThan": rule.ttl}
            if annotation := self.flags.deployment_time_annotation:
                fields["ageFrom"] = _later_start(annotation)
            self._add(rule.id, "expression", plurals, fields)

    def _condition(self, rule: JanitorRule, plural: str, earlier: list[JanitorRule]) -> str | None:
        """The first rule that matches decides. One that would have deleted the object by now can be passed over."""
        is_unused = plural == _CLAIMS and _UNUSED_CLAIM.fullmatch(rule.jmespath)
        if not is_unused and (why := rule.why_blind(plural)):
            if not _UNUSED_CLAIM.fullmatch(rule.jmespath):  # which matches no other kind
                self._note(f"Rule {rule.id} is left out for {plural}: it {why}.")
            return None
        earlier = [
            each for each in earlier if plural == _CLAIMS or not _UNUSED_CLAIM.fullmatch(each.jmespath)
        ]
        for other in earlier:
            if other.seconds > rule.seconds and (is_unused or other.why_blind(plural)):
                self._note(f"Rule {rule.id} is left out for {plural}: it could delete what {other.id} keeps.")
                return None
        if is_unused:
            self._add(rule.id, "unused", [plural], {"minAge": rule.ttl, **self._start})
            self._note(
                f"Rule {rule.id} became the rule `unused`, which knows more references, spares what Helm, Argo CD "
                "or Flux manages, and gives notice before it deletes."
            )
            return None
        negations = (each.negation for each in earlier if not each.why_blind(plural))
        return " && ".join([_UNMARKED, *negations, f"({rule.jmespath})"])

    def _add(self, stem: str, type: str, plurals: list[str], fields: dict[str, Any]) -> None:
        """A custom kind gets a reaper of its own, because a kind that is not installed halts its reaper."""
        kinds = [self._kinds[plural] for plural in plurals]
        usual = [kind for kind in kinds if kind in BUILT_IN]
        for some in filter(None, [usual, *([kind] for kind in kinds if kind not in usual)]):
            stem, taken = stem[:58].rstrip("-"), {reaper["name"] for reaper in self.reapers}
            name = next(n for n in (stem, *(f"{stem}-{i + 2}" for i in range(len(taken)))) if n not in taken)
            rule = {"type": type, **self._common, "kinds": some, **fields}
            reaper = {"name": name, "armed": False, "rule": rule}
            try:
                ReaperConfig.model_validate(reaper)
                self.reapers.append(reaper)
            except ValidationError as error:
                place, why = explain(error.errors()[0], [type])
                self._note(f"{stem} is left out for {', '.join(some)}: {place}: {why}.")


def _split(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _later_start(annotation: str) -> str:
    key, created = json.dumps(annotation), "timestamp(object.metadata.creationTimestamp)"
    deployed = f"timestamp(object.metadata.annotations[{key}])"
    is_set = f"object.metadata.?annotations[?{key}].hasValue()"
    return f"{is_set} && {deployed} > {created} ? {deployed} : {created}"
