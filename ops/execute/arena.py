"""Lays a program's tensors out in one block of memory, the arena.

A tensor lives from the step that writes it to the last step that reads it. Two tensors may take
the same bytes if their lives don't overlap. A step that has `LEADS` goes further: its output may
partly cover an input that it is the last to read, if it starts that many bytes before it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..core.program import LEADS, VIEW, Program

ALIGNMENT = 256


def roots(program: Program) -> dict[str, str]:
    """Map each tensor to the one whose memory it uses, which is itself unless it is a view."""
    root = {name: name for name in program.tensors}
    for step in program.steps:
        if step.op == VIEW:
            root[step.outputs[0]] = root[step.inputs[0]]
    return root


class _Life(NamedTuple):
    """A tensor lives between these steps, counted from 1.

    Inputs are written at 0, and outputs are read after the last step.
    """

    written: int
    last_read: int

    def meets(self, other: _Life) -> bool:
        return self.written <= other.last_read and other.written <= self.last_read


def _lives(program: Program, elsewhere: Collection[str]) -> dict[str, _Life]:
    root = roots(program)
    lives: dict[str, _Life] = {}
    uses = [program.inputs, *(s.inputs + s.outputs for s in program.steps), program.outputs]
    for time, names in enumerate(uses):
        for name in (root[name] for name in names if name in root):
            if name not in elsewhere and name not in program.constants:
                lives[name] = _Life(lives[name].written if name in lives else time, time)
    return lives


def guests(program: Program, host: str, most_bytes: float) -> list[str]:
    """Choose roots that can lie in the memory of `host`, one after the other, until it is written.

    The largest come first, and of those the ones that live longest.
    """
    lives, sizes = _lives(program, ()), {name: t.nbytes for name, t in program.tensors.items()}
    chosen: list[str] = []
    for name in sorted(lives, key=lambda n: (-sizes[n], lives[n].written - lives[n].last_read)):
        life = lives[name]
        early = life.written > 0 and life.last_read < lives[host].written
        if early and sizes[name] <= most_bytes and not any(life.meets(lives[n]) for n in chosen):
            chosen.append(name)
    return chosen


def assign(program: Program, elsewhere: Collection[str]) -> tuple[dict[str, int], int]:
    """Return each root's offset, and the arena's size. Constants and those `elsewhere` get none.

    Tensors are placed from the largest down, each at the lowest offset that is free all its life.
    """
    root, lives = roots(program), _lives(program, elsewhere)
    sizes = {name: _aligned(program.tensors[name].nbytes) for name in lives}
    leads = _leads(program, root, lives)

    def distance(lower: str, upper: str) -> int:
        """Return the least distance between the starts of two tensors that live together."""
        return min(leads.get((lower, upper), sizes[lower]), sizes[lower])

    offsets: dict[str, int] = {}
    # Of equal ones the later goes first, so that it lies below the input that it may overwrite.
    for name in sorted(lives, key=lambda name: (-sizes[name], -lives[name].written)):
        life, offset = lives[name], 0
        forbidden = (  # Ranges in which this tensor must not start, without their ends.
            (at - distance(name, other), at + distance(other, name))
            for other, at in offsets.items()
            if life.meets(lives[other])
        )
        for start, end in sorted(forbidden):
            if offset <= start:
                break
            offset = max(offset, end)
        offsets[name] = offset
    return offsets, max((offsets[name] + sizes[name] for name in offsets), default=0)


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _leads(
    program: Program, root: Mapping[str, str], lives: Mapping[str, _Life]
) -> dict[tuple[str, str], int]:
    """Return, by output and input, the `LEADS` of inputs that their step is the last to read."""
    leads = {}
    for time, step in enumerate(program.steps, 1):
        given = step.attributes.get(LEADS, {})
        for source in {root[name] for name in given} & lives.keys():
            readers = [name for name in step.inputs if root.get(name) == source]
            if lives[source].last_read == time and all(name in given for name in readers):
                leads[step.outputs[0], source] = _aligned(max(given[name] for name in readers))
    return leads
