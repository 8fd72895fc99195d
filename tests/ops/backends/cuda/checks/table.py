"""The CPU kernels' own cases, in both layouts and both types."""

import dataclasses

import numpy as np

from tests.ops.cases import cases
from voxwarp.ops.backends.cuda import launch
from voxwarp.ops.backends.cuda.operators import KERNELS

from .tools import DTYPES, for_each, guarded

# The inputs that have the layout and type of the result.
_LIKE_RESULT = {"Norm": (0, 3, 4), "BiasSplitGelu": (0, 1)}


def _variant(case, dtype, other_layout):
    last, attributes, inputs = case.attributes.get("channels_last"), case.attributes, []
    flip = other_layout and last is not None
    for index, array in enumerate(case.inputs):
        if index in _LIKE_RESULT.get(case.op, (0,)):
            array = array.astype(dtype) if array.dtype == np.float32 else array
            array = np.moveaxis(array, *((-1, 1) if last else (1, -1))) if flip else array
        inputs.append(array)
    attributes = attributes | {"channels_last": not last} if flip else attributes
    return dataclasses.replace(case, attributes=attributes, inputs=inputs)


@for_each(
    op=sorted(KERNELS.keys() - {"ResizeConcat", "FinishConv"}),
    dtype=DTYPES,
    other_layout=[False, True],
)
def shared_cases(gpu, op, dtype, other_layout):
    for case in (_variant(case, dtype, other_layout) for case in cases(op)):
        expected = case.expected()
        y, result = guarded(gpu, expected.shape, case.inputs[0].dtype)
        launch.run(KERNELS[op](gpu, case.attributes, [gpu.upload(a) for a in case.inputs], y))
        tolerance = case.tolerance and case.tolerance + 5e-4 * (dtype == "float16")
        limit = tolerance * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(result(), expected, 0, limit, err_msg=str(case))
