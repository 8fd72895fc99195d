"""A program with its buffers and kernels bound, ready to run again and again."""

from __future__ import annotations

import time
import weakref
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..compile.cache import forget_pages
from ..core.arrays import Pending
from ..core.device import Call, Device, Runner, Slot
from ..core.program import SEGMENT, VIEW, Array, Program, Step, Tensor, sharing
from . import arena

_WORTH_RECYCLING_BYTES = 1 << 18
_LARGEST_GUEST = 1.2  # Of its host's size. The caller keeps the excess as long as the result.


def planned_bytes(program: Program, device: Device, reuses_outputs: bool) -> int:
    """Return the memory of a run with its inputs and outputs, except what ONNX Runtime takes."""
    movable = _movable(program, device, reuses_outputs)
    host, guests = _guests(program, movable)
    rooms = ([root, *guests] if name == host else [root] for root, name in movable.items())
    tensors = arena.assign(program, {*movable, *guests})[1]
    tensors += sum(max(program.tensors[name].nbytes for name in room) for room in rooms)
    return tensors + sum(
        device.kernel_bytes(step, program) for step in program.steps if step.op != VIEW
    )


def _movable(program: Program, device: Device, reuses_outputs: bool) -> dict[str, str]:
    """Map each root that lies in one of the caller's arrays to that input's or output's name."""
    if not device.shares_memory:
        return {}
    root, movable = arena.roots(program), dict[str, str]()
    for name in program.inputs if reuses_outputs else (*program.inputs, *program.outputs):
        if name in root and root[name] not in program.constants:
            movable.setdefault(root[name], name)
    return movable


def _guests(program: Program, movable: Mapping[str, str]) -> tuple[str | None, list[str]]:
    """Name the largest output, and the tensors that use its memory before it is written."""
    sizes = {r: program.tensors[r].nbytes for r, n in movable.items() if n not in program.inputs}
    root = max(sizes, key=sizes.__getitem__, default=None)
    if root is None or sizes[root] < _WORTH_RECYCLING_BYTES:
        return None, []
    return movable[root], arena.guests(program, root, _LARGEST_GUEST * sizes[root])


def _typed(memory: Any, tensor: Tensor) -> Any:
    return memory[: tensor.nbytes].view(tensor.dtype).reshape(tensor.shape)


class _Slots(dict[str, Slot]):
    """This table of slots puts a constant on the device only once a kernel asks for it."""

    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device

    def __missing__(self, name: str) -> Slot:
        array = self._device.constant(self._program.constants[name])
        self[name] = Slot(array.shape, array.dtype, self._device.buffer(array), array)
        return self[name]


class _Recycler:
    """This hands out arrays for one output, and reuses the memory of those that were dropped.

    Each array begins a block of at least `room` bytes.
    """

    def __init__(self, tensor: Tensor, device: Device, room: int) -> None:
        self._tensor, self._device, self._room = tensor, device, max(room, tensor.nbytes)
        self._handed_out: list[tuple[Array, weakref.ref[Array]]] = []

    def take(self) -> Array:
        if self._tensor.nbytes < _WORTH_RECYCLING_BYTES:
            return np.empty(self._tensor.shape, self._tensor.dtype)
        free = [memory for memory, view in self._handed_out if view() is None]
        memory = free[0] if free else self._device.empty(self._room)
        # Every view of `view` keeps it alive, since its own base is not an array.
        view = np.frombuffer(memory.data, np.uint8)
        # In `y = run(x)` the last result is still held, so remember two.
        others = [pair for pair in self._handed_out if pair[0] is not memory]
        self._handed_out = [(memory, weakref.ref(view)), *others[:1]]
        return _typed(view, self._tensor)


class Plan:
    """A plan runs a program, for one thread at a time.

    With `reuses_outputs`, its results last only until its next run.
    """

    def __init__(self, program: Program, device: Device, reuses_outputs: bool = False) -> None:
        self._program, self._device = program, device
        self._reuses_outputs = reuses_outputs and device.shares_memory
        self._root = arena.roots(program)
        movable = _movable(program, device, reuses_outputs)
        self._host, self._guests = _guests(program, movable)
        room = max((program.tensors[name].nbytes for name in self._guests), default=0)
        self._recyclers = {
            name: _Recycler(program.tensors[name], device, room * (name == self._host))
            for name in movable.values()
            if name not in program.inputs
        }
        self._slots = self._allocate([*movable, *self._guests])
        self._tail: tuple[Step, Runner] | None = None
        self._calls: list[tuple[Step, Call]] = []
        segments: dict[str, Call] = {}  # By the names of their models.
        for step in program.steps:
            if step.op == SEGMENT and not step.attributes["bound"]:
                weights = {name: program.constants[name] for name in step.attributes["weights"]}
                model = program.constants[step.attributes["model"]].tobytes()
                self._tail = step, device.runner(model, weights)
            elif step.op == SEGMENT:
                if step.attributes["model"] not in segments:
                    group = sharing(program, step)
                    calls = device.segments(group, program, self._slots)
                    segments.update(zip((s.attributes["model"] for s in group), calls, strict=True))
                self._calls.append((step, segments[step.attributes["model"]]))
            elif step.op != VIEW:
                self._calls.append((step, device.kernel(step, program, self._slots)))
            forget_pages(program)
        self._sequence = device.sequence([call for _, call in self._calls])

    def _allocate(self, movable: Collection[str]) -> _Slots:
        program, device = self._program, self._device
        offsets, self.arena_bytes = arena.assign(program, movable)
        memory, slots = device.empty(self.arena_bytes), _Slots(program, device)
        self._arena = memory
        buffers = {name: device.buffer(None) for name in movable}
        buffers |= {name: device.buffer(memory[offset:]) for name, offset in offsets.items()}
        for name, root in self._root.items():
            tensor = program.tensors[name]
            if root in buffers:
                array = _typed(memory[offsets[root] :], tensor) if root in offsets else None
                slots[name] = Slot(tensor.shape, tensor.dtype, buffers[root], array)
            elif name != root:
                array = slots[root].array.reshape(tensor.shape)
                slots[name] = Slot(tensor.shape, tensor.dtype, slots[root].buffer, array)
        return slots

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Mapping[str, Any],
        times: list[tuple[Step, str, float]] | None = None,
    ) -> Pending[dict[str, Any]]:
        """Run the program. `times` collects each step, its kernel's description and its seconds."""
        device = self._device
        results = {
            name: out[name] if name in out else r.take() for name, r in self._recyclers.items()
        }
        moved = dict(results)
        for name in self._program.inputs:
            if device.shares_memory:
                moved[name] = np.require(inputs[name], requirements=["C", "A"])
            else:
                device.copy_in(self._slots[name], inputs[name])
        moved = {self._root[name]: array for name, array in moved.items()}
        if (
            self._host and self._guests
        ):  # They stay out of the caller's own array, which is smaller.
            block = self._recyclers[self._host].take() if self._host in out else results[self._host]
            moved |= dict.fromkeys(self._guests, block)
        for root, array in moved.items():
            self._slots[root].buffer.address = array.__array_interface__["data"][0]

        if times is None:
            self._sequence()
        else:
            for step, call in self._calls:
                start = time.perf_counter()
                call()
                device.wait()
                times.append((step, getattr(call, "description", ""), time.perf_counter() - start))

        def current(name: str) -> Any:
            slot = self._slots[name]
            return moved[self._root[name]].reshape(slot.shape) if slot.array is None else slot.array

        late = {}
        if self._tail is not None:
            step, runner = self._tail
            start = time.perf_counter()
            late = runner({name: current(name) for name in step.inputs})
            if times is not None:
                times.append((step, "", time.perf_counter() - start))
        outputs = self._program.outputs
        arrays = {n: late[n] if n in late else current(n) for n in outputs if n not in results}
        if self._reuses_outputs:
            results |= {name: arrays.pop(name) for name in arrays.keys() - out.keys()}
        copies = device.copy_out(arrays, inputs, out)
        return replace(copies, value={name: (results | copies.value)[name] for name in outputs})
