"""Every operator's cases on every instruction set, with guard bytes around the result."""

import numpy as np
import pytest

from tests.ops.cases import TABLE, cases
from tests.ops.graphs import Graph, assert_close
from voxwarp.ops import Session

GUARD = 64


def single_node(case):
    g = Graph()
    inputs = [
        array if array is None or index in case.constants else g.feed(array)
        for index, array in enumerate(case.inputs)
    ]
    given = {name: value for name, value in case.attributes.items() if value not in ((), "")}
    y = g.op(f"voxwarp.{case.op}", *inputs, **given)
    return g.model(y, dtype=case.inputs[0].dtype), g.feeds, y


@pytest.mark.parametrize("op", TABLE)
def test_cases(op, isa):
    for case in cases(op):
        model, feeds, y = single_node(case)
        expected = case.expected()
        memory = np.full(expected.size + 2 * GUARD, 77, case.inputs[0].dtype)
        out = memory[GUARD:-GUARD].reshape(expected.shape)
        Session(model, optimize=False).run(feeds, out={y: out})
        try:
            assert_close(out, expected, case.tolerance)
            assert (memory[:GUARD] == 77).all() and (memory[-GUARD:] == 77).all()
        except AssertionError as error:
            error.add_note(str(case))
            raise
