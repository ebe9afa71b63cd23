"""The places where rules work. A target only lists, reads and removes; the pipeline decides."""

from typing import Any

from app.cleanup.cloud_rule import AssetRule
from app.cleanup.rule import KubeRule, Rule
from app.cleanup.rules.expression import Expression
from app.cleanup.rules.idle import Idle
from app.cleanup.rules.stale_instance import StaleInstance
from app.cleanup.rules.terminated_nodes import TerminatedNodes
from app.cleanup.rules.unused import Unused
from app.cleanup.targets.base import Observer, RuleDependencies, Target
from app.cleanup.targets.cloud import AssetTarget, NodeTarget
from app.cleanup.targets.expression import ExpressionTarget
from app.cleanup.targets.idle import IdleTarget
from app.cleanup.targets.objects import ObjectTarget
from app.cleanup.targets.orphaning import OrphaningTarget
from app.cleanup.targets.unused import UnusedTarget

_TARGETS: dict[type, Any] = {
    KubeRule: ObjectTarget,
    Expression: ExpressionTarget,
    Idle: IdleTarget,
    StaleInstance: OrphaningTarget,
    Unused: UnusedTarget,
    AssetRule: AssetTarget,
    TerminatedNodes: NodeTarget,
}


def target_for(rule: Rule, dependencies: RuleDependencies, observer: Observer) -> Target[Any]:
    """The target of the rule's nearest class, so a new rule needs no entry here."""
    nearest = next(each for each in type(rule).__mro__ if each in _TARGETS)
    target: Target[Any] = _TARGETS[nearest](rule, dependencies, observer)
    return target
