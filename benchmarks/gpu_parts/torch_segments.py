"""Stands in for ONNX Runtime's CUDA provider: torch runs the segments, on our stream and buffers.

It can't write into a given buffer, so each segment's results take one copy more than they would.
"""

import onnx
import torch

from voxwarp.ops.backends.cuda.device import Cuda

from .torch_graph import to_torch


def as_tensor(array):
    """Shares the memory. The host executor's arrays have `values`."""
    return torch.from_numpy(array.values) if hasattr(array, "values") else torch.from_dlpack(array)


class TorchSegments(Cuda):
    def trim(self):
        self._gpu.release_unused()

    def segments(self, steps, program, slots):
        return [self._segment(step, program, slots) for step in steps]

    def _segment(self, step, program, slots):
        model = onnx.load_from_string(program.constants[step.attributes["model"]].tobytes())
        weights = {name: program.constants[name] for name in step.attributes["weights"]}
        inputs, outputs = (
            [as_tensor(slots[name].array) for name in names]
            for names in (step.inputs, step.outputs)
        )
        run = to_torch(model, outputs[0].device, weights)
        tf32 = self._settings.tf32 and not step.attributes["exact"]

        def call():
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
            for target, result in zip(outputs, run(*inputs), strict=True):
                target.copy_(result)

        return call
