"""Single convolutions against stock ONNX Runtime, to check the cost model.

    python -m benchmarks.layers

The first ratio is for the layer as a model of its own, which we may leave to ONNX Runtime. It fails
below 0.9, the noise between two equal runs. The second is for the convolution alone, as it would
run inside a network of ours: our step of the plan, against ONNX Runtime's node in its profile.
"""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

from tests.ops.graphs import Graph, assert_same
from voxwarp.ops import Session
from voxwarp.ops.core.runtime import onnxruntime
from voxwarp.ops.core.system import cpu_threads
from voxwarp.ops.passes import worth

# Inputs, outputs, size, kernel, stride, groups.
LAYERS = [
    (1, 16, (96, 96, 96), 7, 2, 1),
    (1, 32, (64, 64, 64), 3, 1, 1),
    (8, 8, (64, 64, 64), 3, 1, 1),
    (32, 64, (48, 48, 48), 3, 2, 1),
    (32, 3, (64, 64, 64), 1, 1, 1),
    (320, 320, (4, 4, 4), 3, 1, 1),
    (142, 22, (8, 32, 32), 7, 1, 1),
    (3, 64, (224, 224), 7, 2, 1),
    (64, 64, (56, 56), 3, 1, 1),
    (512, 512, (7, 7), 3, 1, 1),
    (256, 512, (14, 14), 3, 2, 1),
    (64, 256, (56, 56), 1, 1, 1),
    (1024, 256, (14, 14), 1, 1, 1),
    (256, 512, (56, 56), 1, 2, 1),
    (32, 32, (128, 128), 5, 1, 1),
    (64, 3, (256, 256), 3, 1, 1),
    (128, 128, (56, 56), 3, 1, 32),
    (144, 144, (56, 56), 3, 1, 144),
    (96, 96, (56, 56), 7, 1, 96),
]
RUNS = 15


def compare(inputs, outputs, size, kernel, stride, groups, folder):
    g, rank = Graph(), len(size)
    x = g.input(1, inputs, *size)
    y = g.conv(x, inputs, outputs, [kernel] * rank, groups, strides=[stride] * rank)
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = cpu_threads()
    options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
    options.add_session_config_entry("session.force_spinning_stop", "1")
    stock = onnxruntime().InferenceSession(
        g.model(y).SerializeToString(), options, ["CPUExecutionProvider"]
    )
    session, steps = Session(g.model(y)), []
    with mock.patch.object(worth, "suits_the_runtime", return_value=False):
        inside = Session(g.model(y))
    assert_same(session.run(g.feeds), {y: stock.run(None, g.feeds)[0]})
    wholes = []
    for _ in range(RUNS):
        stock.run(None, g.feeds), stock.run(None, g.feeds)
        wholes.append(session.explain(g.feeds).seconds)
        steps += [step for step in inside.explain(g.feeds).steps if step.op == "Conv"]
    theirs = defaultdict(list)
    for event in json.loads(Path(stock.end_profiling()).read_text()):
        theirs[event.get("args", {}).get("op_name", event["name"])].append(event["dur"] / 1e6)
    step = min(steps, key=lambda step: step.seconds)
    return step, min(theirs["model_run"]) / min(wholes), min(theirs["Conv"]) / step.seconds


def main():
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for layer in LAYERS:
            step, whole, alone = compare(*layer, folder)
            ratios.append(whole)
            print(f"{whole:5.2f}x {alone:5.2f}x {step}")
    return int(min(ratios) < 0.9)


if __name__ == "__main__":
    sys.exit(main())
