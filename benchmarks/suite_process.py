"""Runs one network in one runtime for the suite, once for each line of standard input.

    python suite_process.py fp16|fp32|stock|openvino INPUTS.npz SAMPLE.npy MODEL.onnx...

A second model takes the first one's output. `stock` is ONNX Runtime alone.
It first prints its peak memory after two runs, and saves a sample of the output. It uses only what
every release has, and gives OpenVINO no settings.
"""

import json
import re
import statistics
import sys
import time
from pathlib import Path

import numpy as np

SAMPLE_STEP = 11


def load(runtime, paths, inputs):
    """Return a function that gives the first output, and the precision that the runtime chose."""
    if runtime != "openvino":
        from voxwarp.ops import Session

        options = {"optimize": False} if runtime == "stock" else {"precision": runtime}
        sessions = [Session(path, **options) for path in paths]

        def run():
            feeds = inputs
            for session in sessions:
                feeds = session.run(feeds)
            return next(iter(feeds.values()))

        return run, runtime
    sys.modules.setdefault("openvino_telemetry", None)
    import openvino

    compiled = openvino.Core().compile_model(*paths, "CPU")
    request = compiled.create_infer_request()
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0], precision


def main(runtime, inputs, sample, *paths):
    run, precision = load(runtime, paths, dict(np.load(inputs)))
    run()
    y = run()
    peak = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    np.save(sample, y.ravel()[::SAMPLE_STEP])
    del y
    print(json.dumps({"bytes": peak, "precision": precision}), flush=True)
    for _ in sys.stdin:
        times = []
        while sum(times) < 0.5:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
