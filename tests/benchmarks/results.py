"""Figures over repeats, and the targets that they are held to."""

import operator
import statistics
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Row:
    title: str
    figures: dict = field(default_factory=lambda: defaultdict(list))
    targets: list = field(default_factory=list)

    def add(self, name, value):
        self.figures[name].append(value)
        print(f"    {name}: {value:.4g}", flush=True)

    def median(self, name):
        return statistics.median(self.figures[name])

    def ratio(self, name, other):
        return self.median(name) / self.median(other)

    def at_most(self, what, value, limit):
        self._target(what, value, operator.le, "at most", limit)

    def at_least(self, what, value, limit):
        self._target(what, value, operator.ge, "at least", limit)

    def _target(self, what, value, holds, words, limit):
        self.targets.append(
            {"what": what, "value": value, "target": f"{words} {limit:g}", "met": holds(value, limit)}
        )

    @property
    def met(self):
        return all(target["met"] for target in self.targets)

    def __str__(self):
        lines = [self.title]
        for name, values in self.figures.items():
            spread = (
                f"  ({min(values):.4g} to {max(values):.4g}, {len(values)} runs)" if len(values) > 1 else ""
            )
            lines.append(f"  {name:<58}{self.median(name):>10.4g}{spread}")
        for target in self.targets:
            verdict = "met" if target["met"] else "MISSED"
            lines.append(f"  > {target['what']:<56}{target['value']:>10.4g}  {target['target']}: {verdict}")
        return "\n".join(lines)
