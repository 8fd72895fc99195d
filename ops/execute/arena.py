"""Gives each tensor of a program a place in one block of memory, reused once the tensor is dead."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..core.program import LEADS, VIEW, Program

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

    sizes = {name: _aligned(program.tensors[name].nbytes) for name in lives}
    leads = _leads(program, root, lives)

    def room(low: str, high: str) -> int:
        """The least distance between the starts of two tensors that are alive together."""
        return min(leads.get((low, high), sizes[low]), sizes[low])

    offsets: dict[str, int] = {}
    # Of equal ones the later goes first, so that it lies below the input that it may overwrite.
    for name in sorted(lives, key=lambda name: (-sizes[name], -lives[name][0])):
        born, dies = lives[name]
        offset = 0
        for highest_below, lowest_above in sorted(
            (at - room(name, other), at + room(other, name))
            for other, at in offsets.items()
            if lives[other][0] <= dies and born <= lives[other][1]
        ):
            if offset <= highest_below:
                break
            offset = max(offset, lowest_above)
        offsets[name] = offset
    return offsets, max((offsets[name] + sizes[name] for name in offsets), default=0)


def _aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _leads(
    program: Program, root: Mapping[str, str], lives: Mapping[str, list[int]]
) -> dict[tuple[str, str], int]:
    """By output and input, the `LEADS` of the inputs that their step is the last to read."""
    leads = {}
    for time, step in enumerate(program.steps, 1):
        given = step.attributes.get(LEADS, {})
        for source in {root[name] for name in given} & lives.keys():
            readers = [name for name in step.inputs if root.get(name) == source]
            if lives[source][1] == time and all(name in given for name in readers):
                leads[step.outputs[0], source] = _aligned(max(given[name] for name in readers))
    return leads
