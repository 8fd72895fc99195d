import numpy as np
import pytest

from voxwarp.ops.core.program import VIEW, Program, Step, Tensor
from voxwarp.ops.execute import arena


@pytest.mark.parametrize("seed", range(20))
def test_live_tensors_never_share_memory(seed):
    rng = np.random.default_rng(seed)
    tensors, steps, contents = {"0": Tensor((9,), np.dtype("u1"))}, [], {"0": 0}
    for index in range(1, 40):
        inputs = [str(max(0, index - int(n))) for n in rng.geometric(0.4, 2)]
        view = rng.random() < 0.2
        steps.append(Step(VIEW if view else "Op", inputs[: 2 - view], [str(index)]))
        fresh = Tensor((int(rng.integers(1, 5000)),), np.dtype("u1"))
        tensors[str(index)] = tensors[inputs[0]] if view else fresh
        contents[str(index)] = contents[inputs[0]] if view else index
    program = Program(["0"], ["20", "39"], steps, tensors, {})
    root = arena.roots(program)
    guests = [root["39"], *arena.guests(program, root["39"], 4000)] if seed % 2 else []
    offsets, size = arena.assign(program, guests)
    memory, block = np.zeros(size, "u1"), np.zeros(5000, "u1")
    assert not guests or len(guests) > 2

    def place(name):
        start = block if root[name] in guests else memory[offsets[root[name]] :]
        return start[: tensors[name].nbytes]

    for step in steps:
        place(step.outputs[0])[:] = contents[step.outputs[0]]
        assert all((place(name) == contents[name]).all() for name in step.inputs)
    assert all((place(name) == contents[name]).all() for name in program.outputs)
    assert size < sum(tensor.nbytes for tensor in tensors.values()) / 1.5
