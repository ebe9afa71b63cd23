"""Objects for which the user's own expression is true."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator
from pydantic.alias_generators import to_camel

from app.cache.records.base import Record
from app.cleanup.expressions.findings import Judged
from app.cleanup.expressions.language import MAX_LENGTH, Program, check_cel, jmespath_fields
from app.cleanup.rule import KindList, KubeRule, PerHour
from app.cleanup.verdicts import Keep, LookAgain, Remove, Unknown, Verdict
from app.cleanup.view import KindName, resolve_target
from app.common.durations import Duration
from app.common.times import after, format_time
from app.kube.discovery import Discovery
from app.kube.reviews import Right

Source = Annotated[str, Field(min_length=1, max_length=MAX_LENGTH)]


class Expression(KubeRule):
    default_every: ClassVar[float] = 300  # changes and due times wake it, and a pass can be over many objects

    type: Literal["expression"]
    kinds: KindList
    where: Source | None = Field(None, examples=["object.status.phase == 'Succeeded'"])
    """CEL over `object`. Only `true` matches; an error or any other value keeps the object."""
    jmespath: Source | None = None
    """In place of `where`, with kube-janitor's meaning. It reads a missing field as null."""
    age_from: Source | None = None
    """CEL that gives the timestamp from which `olderThan` counts. The default is the object's creation."""
    older_than: Duration
    keep_last: int = Field(0, ge=0, le=100)
    """How many of each group's newest matches stay."""
    group_by: Source | None = None
    """CEL that names an object's group, within its namespace and kind. The default is its owner."""
    max_deletions_per_hour: PerHour | None = 1000
    """A reaper halts once it has deleted this many within an hour."""
    undo_for: Duration = 7 * 86400
    """How long a deleted object can be restored. What cannot be saved for that is not deleted."""

    @field_validator("where", "jmespath", "age_from", "group_by")
    @classmethod
    def _compiles(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is None or (info.context and info.context.get("stored")):
            return text
        if "\0" in text:
            raise ValueError("it contains a NUL character")
        if "managedFields" in text:  # it would look absent, and a test for that would match everything
            raise ValueError("an expression cannot see managedFields")
        if info.field_name != "jmespath":
            check_cel(to_camel(info.field_name or ""), text)
        elif "_context" in jmespath_fields(text):
            raise ValueError("there is no _context here; the rule `unused` finds claims that nothing uses")
        return text

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.where is None) == (self.jmespath is None):
            raise ValueError("give either where or jmespath")
        if self.group_by and not self.keep_last:
            raise ValueError("groupBy keeps nothing without keepLast")
        return self

    @property
    def program(self) -> Program:
        return Program(self.where, self.jmespath, self.age_from, self.group_by)

    def targets(self) -> list[KindName]:
        return [*self.kinds]

    async def rights(self, discovery: Discovery) -> list[Right]:
        """What matches, and what an error quotes, reveals the objects' contents."""
        resources = [(await resolve_target(name, discovery)).resource for name in self.kinds]
        return await super().rights(discovery) + [
            Right("list", each.group, each.plural, namespace=place)
            for each in resources
            for place in (self.places() if each.namespaced else [""])
        ]

    def judge(self, record: Record, judged: Judged, now: datetime) -> Verdict:
        finding, newest = judged
        if finding is None:
            return Unknown("The expression has not been evaluated on it yet.")
        if finding.error:
            return Unknown(f"The expression cannot judge it: {finding.error}.")
        if finding.since is None:
            return Keep("the expression is false")
        if len(newest) < self.keep_last or any(each.record.uid == record.uid for each in newest):
            return Keep("it is among its group's newest")
        if now < (due := after(finding.since, self.older_than)):
            return LookAgain(due, "Matched")
        message = f"It matches, and its age counts from {format_time(finding.since)}."
        return Remove("Matched", message, witnesses=newest)
