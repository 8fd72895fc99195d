"""A rule is a check, which changes nothing, and a rewrite, which can't fail."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import onnx_ir as ir

from ..graph.editor import Editor
from ..graph.values import OPAQUE, kind

Match = TypeVar("Match")


class Refusal(Exception):
    """A rule found its pattern but can't rewrite it. The message says why."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def need_float(editor: Editor, value: ir.Value) -> None:
    half = editor.target.float16 and value.dtype == ir.DataType.FLOAT16
    need(half or value.dtype == ir.DataType.FLOAT, f"its type is {value.dtype}")


class Rule(Generic[Match]):
    name: ClassVar[str]
    kinds: ClassVar[tuple[str, ...]]  # Of the node at which it is tried.

    def check(self, editor: Editor, node: ir.Node) -> Match | None:
        """Return what `rewrite` needs, or None if the pattern is not there. May raise `Refusal`."""
        raise NotImplementedError

    def rewrite(self, editor: Editor, node: ir.Node, match: Match) -> None:
        raise NotImplementedError


Rules = Sequence[Rule[Any]]


@dataclass
class Report:
    applied: Counter[str] = field(default_factory=Counter)
    _refusals: dict[tuple[str, ir.Node], str] = field(default_factory=dict)

    @property
    def refused(self) -> Counter[tuple[str, str]]:
        """Count how often each rule gave each reason."""
        return Counter((rule, reason) for (rule, _), reason in self._refusals.items())

    def refuse(self, rule: str, node: ir.Node, reason: str) -> None:
        self._refusals[rule, node] = reason

    def attempt(self, rule: Rule[Any], editor: Editor, node: ir.Node) -> bool:
        self._refusals.pop((rule.name, node), None)
        try:
            match = rule.check(editor, node)
        except Refusal as refusal:
            self.refuse(rule.name, node, str(refusal))
            return False
        if match is not None:
            rule.rewrite(editor, node, match)
            self.applied[rule.name] += 1
        return match is not None


def sweep(editor: Editor, rules: Rules, report: Report) -> bool:
    """Try the rules once at each node, in order, and return whether the graph changed."""
    changed = False
    for node in editor.nodes():
        if not editor.static:
            editor.infer(node)  # An earlier rewrite may have made more of its shapes known.
        if not node.meta.get(OPAQUE):
            name = kind(node)
            changed |= any(report.attempt(r, editor, node) for r in rules if name in r.kinds)
    return changed


def apply(editor: Editor, rules: Rules, report: Report) -> None:
    while sweep(editor, rules, report):
        pass
