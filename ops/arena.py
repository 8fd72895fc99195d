"""Gives each tensor of a program a place in one block of memory, reused once the tensor is dead."""

from __future__ import annotations

from collections.abc import Collection

from .program import VIEW, Program

ALIGNMENT = 256


def roots(program: Program) -> dict[str, str]:
    """For each tensor, the one whose memory it uses: itself, unless it is a view."""
    root = {name: name for name in program.tensors}
    for step in program.steps:
        if step.op == VIEW:
            root[step.outputs[0]] = root[step.inputs[0]]
    return root


def assign(program: Program, elsewhere: Collection[str]) -> tuple[dict[str, int], int]:
    """Offsets of all roots but constants and those that lie `elsewhere`, and the block's size."""
    root = roots(program)
    lives: dict[str, list[int]] = {}
    uses = [program.inputs, *(s.inputs + s.outputs for s in program.steps), program.outputs]
    for time, names in enumerate(uses):
        for name in (root[name] for name in names if name in root):
            if name not in elsewhere and name not in program.constants:
                lives.setdefault(name, [time, time])[1] = time

    sizes = {name: -(-program.tensors[name].nbytes // ALIGNMENT) * ALIGNMENT for name in lives}
    offsets: dict[str, int] = {}
    for name in sorted(lives, key=lambda name: -sizes[name]):
        born, dies = lives[name]
        offset = 0
        for start, size in sorted(
            (at, sizes[other])
            for other, at in offsets.items()
            if lives[other][0] <= dies and born <= lives[other][1]
        ):
            if offset + sizes[name] <= start:
                break
            offset = max(offset, start + size)
        offsets[name] = offset
    return offsets, max((offsets[name] + sizes[name] for name in offsets), default=0)
