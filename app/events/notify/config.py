"""The section `notify` of the configuration file, which is the only source of addresses."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from app.common.durations import Duration
from app.common.models import Input, ShortName, suggest
from app.events.notify.facts import TOPICS, Topic
from app.kube.selectors import SelectorText
from app.outbound.webhooks import SignedWebhook, VariableName

MOST_RECEIVERS = 50


class ReceiverConfig(Input):
    """Who is told of what."""

    model_config = ConfigDict(
        json_schema_extra={"oneOf": [{"required": ["toEnv"]}, {"required": ["webhook"]}]}
    )

    name: ShortName | None = None
    """For metrics and the log. With one, the messages that wait also outlast a change of address."""
    events: list[Topic] = Field(min_length=1, max_length=len(TOPICS))
    after: Duration = 0
    """Of drainBlocked, nodeReady and reaperHalted, tell only what lasts this long."""
    namespace_selector: SelectorText | None = None
    """Of drainBlocked, reaperHalted, deletionDue and deleted, tell only what is in namespaces with these labels."""
    to_env: VariableName | None = None
    """The environment variable that holds an Apprise address."""
    webhook: SignedWebhook | None = None

    @field_validator("events", mode="before")
    @classmethod
    def _are_known(cls, events: object) -> object:
        for topic in events if isinstance(events, list) else ():
            if topic not in TOPICS:
                raise ValueError(f"there is no event {topic!a:.60}; {suggest(topic, TOPICS)}")
        return events

    @field_validator("namespace_selector")
    @classmethod
    def _is_not_blank(cls, selector: str | None) -> str | None:
        if selector is not None and not selector.strip():
            raise ValueError("an empty selector would select everything; if that is meant, leave it out")
        return selector

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.to_env is None) == (self.webhook is None):
            raise ValueError("give exactly one of toEnv and webhook")
        return self


Receivers = Annotated[list[ReceiverConfig], Field(max_length=MOST_RECEIVERS)]


def by_name(receivers: Sequence[ReceiverConfig]) -> dict[str, ReceiverConfig]:
    """One without a name is called after its address, so that reordering the list sends nothing astray."""
    named: dict[str, ReceiverConfig] = {}
    uses = Counter[str]()
    for each in receivers:
        digest = hashlib.sha256(str(each.to_env or (each.webhook and each.webhook.url)).encode()).hexdigest()
        name = each.name or f"{'apprise' if each.to_env else 'webhook'}.{digest[:6]}"
        uses[name] += 1
        named[f"{name}.{uses[name]}" if uses[name] > 1 else name] = each
    return named
