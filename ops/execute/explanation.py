"""Describes a plan and its times for `Session.explain`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ..core.program import SEGMENT, Program, Step


@dataclass(frozen=True)
class StepTime:
    """This is one step's time. `op` and `detail` are for people, and change between releases."""

    op: str
    detail: str
    shape: tuple[int, ...]
    seconds: float

    def __str__(self) -> str:
        shape = "x".join(map(str, self.shape))
        return f"{self.seconds * 1e3:9.2f} ms  {self.op:<16} {shape:<20} {self.detail}".rstrip()


@dataclass(frozen=True)
class Explanation:
    steps: tuple[StepTime, ...]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def __str__(self) -> str:
        return "\n".join([*map(str, self.steps), f"{self.seconds * 1e3:9.2f} ms  in all"])


def describe(program: Program, step: Step, detail: str, seconds: float) -> StepTime:
    if step.op == SEGMENT:
        counts = Counter(step.attributes["op_types"]).items()
        detail = ", ".join(op if count == 1 else f"{count} {op}" for op, count in counts)
    result = program.tensors.get(step.outputs[0])
    return StepTime(step.op, detail, result.shape if result else (), seconds)
