"""One file a rule. Every class here with a literal `type` is offered in the API and the configuration."""

import functools
import importlib
import operator
import pkgutil
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import BeforeValidator, Field

from app.cleanup.rule import Rule
from app.common.models import suggest


def _discover() -> dict[str, type[Rule]]:
    found = {}
    for module in pkgutil.iter_modules(__path__):
        for value in vars(importlib.import_module(f"{__name__}.{module.name}")).values():
            if isinstance(value, type) and issubclass(value, Rule):
                found.update(dict.fromkeys(get_args(value.model_fields["type"].annotation), value))
    return dict(sorted(found.items()))


RULES = _discover()


def _check_type(rule: Any) -> Any:
    if isinstance(rule, dict):
        if not rule.get("type"):
            raise ValueError(f"a rule needs a type, one of: {', '.join(RULES)}")
        if not isinstance(rule["type"], str) or rule["type"] not in RULES:
            raise ValueError(f"there is no rule of type {rule['type']!a:.60}; {suggest(rule['type'], RULES)}")
    return rule


if TYPE_CHECKING:
    AnyRule = Rule
else:
    AnyRule = Annotated[
        functools.reduce(operator.or_, RULES.values()),
        Field(discriminator="type"),
        BeforeValidator(_check_type),
    ]
