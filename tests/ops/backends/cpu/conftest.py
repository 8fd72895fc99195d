import numpy as np
import pytest

from tests.ops.cases import pick, sizes
from voxwarp.ops.backends.cpu import steps
from voxwarp.ops.backends.cpu.conv import rowwise, winograd
from voxwarp.ops.backends.cpu.conv.direct import Direct


@pytest.fixture(params=["direct", "winograd", "rowwise"])
def algorithm(request, monkeypatch):
    """Any of the candidates, in blocks small enough that there are several.

    In 16 bits it is one with integer products, wherever those are allowed.
    """
    rng = np.random.default_rng(0)

    monkeypatch.setattr(rowwise, "_SLAB_PLANES", 3)
    monkeypatch.setattr(rowwise, "_LEAST_PLANES", 2)
    monkeypatch.setattr(rowwise, "_LINE_FLOATS", 1)

    def choose(layer, machine, mode):
        rows = rowwise.candidates(layer, machine)
        if request.param == "rowwise" and mode == "dense" and rows:
            return pick(rng, rows)
        found = winograd.candidates(layer, machine) if request.param == "winograd" else []
        products = machine.arithmetics(layer, mode)[-1]
        found = [plan for plan in found if plan.products] or found
        plan = pick(rng, found) if found else Direct(layer, machine, mode, products)
        plan.block = tuple(sizes(rng, 3, high=5))
        return plan

    monkeypatch.setattr(steps, "choose", choose)
