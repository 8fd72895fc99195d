"""What the tests run in a process of its own, where ONNX Runtime finds the stand-in libraries."""

import contextlib
import ctypes
import json
import logging
import os
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from tests.ops.backends.cuda import networks
from tests.ops.backends.cuda.host.cupy import HostCupy
from tests.ops.cases import cases
from voxwarp.ops import Session, VoxwarpError
from voxwarp.ops.arrays import placement
from voxwarp.ops.backends.cuda import gpu, sessions
from voxwarp.ops.core import runtime

CUPY = HostCupy(rubbish=False)
MESSAGES = []


def _runtime():
    library = ctypes.CDLL("libcudart.so.13")
    library.standin_take_log.restype = ctypes.c_char_p
    library.standin_used_bytes.restype = ctypes.c_size_t
    return library


def _calls():
    """ONNX Runtime's and CuPy's calls since the last time, as counts of "name stream"."""
    ours = [f"{what if what.isalpha() else 'launch'} {stream}" for what, stream in CUPY.events]
    CUPY.events.clear()
    return Counter([*_runtime().standin_take_log().decode().splitlines(), *ours])


def _zeros(spec):
    free = (1, 1, 64, 64, 64)
    return np.zeros([n if isinstance(n, int) else free[i] for i, n in enumerate(spec.shape)], "f4")


def _trace(model, runs=1, feeds=None, **options):
    """A warm run's calls, and the operators that ONNX Runtime ended up with, by provider."""
    made, create = [], sessions.create
    session = model if isinstance(model, Session) else Session(model, "cuda", **options)
    sessions.create = lambda *a, **k: made.append(create(*a, **k)) or made[-1]
    inputs = {
        spec.name: placement.to_device(feeds[spec.name] if feeds else _zeros(spec), session.device)
        for spec in session.inputs
    }
    for _ in range(runs):
        session.run(inputs)
    sessions.create = create
    _calls()
    session.run(inputs)
    operators = Counter(
        f"{part.ep_name} {node.op_type}"
        for each in made
        for part in each.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    )
    stream = gpu.open_gpu(0).stream.ptr
    calls, steps = _calls(), [s for p in session._programs.values() if p for s in p.steps]
    return {
        "calls": calls,
        "operators": operators,
        "stream": stream,
        "sessions": len(made),
        "steps": Counter(step.op for step in steps),
        "bias steps": sum(map(_only_adds_a_bias, steps)),
        "without tf32": [
            node.op_type
            for each in made
            if each.get_provider_options()[sessions.PROVIDER]["use_tf32"] == "0"
            for part in each.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ],
    }


def _only_adds_a_bias(step):
    ours = step.op == "FinishConv" and len(step.inputs) == 2
    return ours and not step.attributes.get("activation")


def mixed(precision):
    return _trace(networks.mixed()[0], precision=precision)


def captured():
    return _trace(networks.mixed()[0], runs=3, cuda_graph=True)


def text(source, opset):
    return _trace(networks.parsed(source, opset)) | {"messages": MESSAGES}


def first_runs():
    """The device allocations in the first runs of two sessions, one after the other."""
    source = "g (float[99, 9999] x) => (float[99, 9999] y) { a = Exp(x) b = Neg(a) y = Add(a, b) }"
    both, counts = [Session(networks.parsed(source), "cuda") for _ in range(2)], []
    for session in both:
        _calls()
        session.run({"x": np.zeros((99, 9999), np.float32)})
        counts.append(_calls()["cudaMalloc 0"])
    return counts


def growing_volumes(first):
    """The device memory in use after each volume from number `first` to the eighth, and at last."""
    session, used = Session(networks.small_unet(), "cuda"), []
    for side in range(40, 104, 8)[int(first) :]:
        session.run({"x": np.zeros((1, 1, side, side, side), np.float32)})
        used.append(_runtime().standin_used_bytes() + CUPY.used)
        session.release()
    return [*used, _runtime().standin_used_bytes() + CUPY.used]


def ensemble(folder):
    """The calls of two rounds through five folds, and how many arenas they have."""
    from voxwarp.runners.segment.inference import sessions as runner

    runner._SMALL, folds, rounds = 0, runner.Sessions("cuda", "fp16"), []
    for fold in range(5):
        onnx.save(networks.small_unet(), f"{folder}/{fold}.onnx")
    for _ in range(2):
        for fold in range(5):
            folds.run(Path(f"{folder}/{fold}.onnx"), np.zeros((1, 1, 16, 16, 16), np.float32))
        rounds.append(_calls())
    return [*rounds, len(gpu.open_gpu(0).arenas)]


def liveportrait(*paths):
    """LivePortrait's networks, each in the session that the runner gives it."""
    from voxwarp.runners.animate.engines.liveportrait.networks import DRAWING, Networks
    from voxwarp.runners.animate.engines.protocol import EngineSettings

    start = Networks(EngineSettings("cuda:0", "fp16"))._start
    return {name: _trace(start(name, path)) for name, path in zip(DRAWING, paths, strict=True)}


def long_job():
    """A broadcast product, for which ONNX Runtime takes pinned memory on each run."""
    model = networks.parsed(
        "g (float[4,3] a, float[5,3,6] b) => (float[5,4,6] y) { y = MatMul(a, b) }"
    )
    session = Session(model, "cuda")
    inputs = {spec.name: np.zeros(spec.shape, np.float32) for spec in session.inputs}
    for _ in range(2):
        _calls()
        for _ in range(3000):
            session.run(inputs)
    return _calls()


def files(precision, *paths):
    return {Path(path).name: _trace(path, precision=precision) for path in paths}


def table():
    every = (case for op in ("Conv", "ConvTranspose", "Pool", "ResizeLinear") for case in cases(op))
    return {str(case): _trace(networks.one_node(case)[0]) for case in every}


def random_graphs(count):
    from tests.ops.passes.test_random_graphs import RandomGraph

    graphs = enumerate(map(RandomGraph, range(int(count))))
    return {k: _trace(g.model(*g.results), feeds=g.feeds, precision="fp16") for k, g in graphs}


def uneven_average():
    source = """g (float[1, 2, 9, 9] x) => (float[1, 2, 8, 8] y) {
        y = AveragePool <kernel_shape = [3, 3], pads = [1, 0, 0, 1]> (x) }"""
    return _trace(networks.parsed(source))


def transformers(precision):
    return {n: _trace(networks.transformer(n)[0], precision=precision) for n in (5, 8, 40)}


def opened(device):
    """The device that a session gets, or its error; and the warnings so far."""
    try:
        return [Session(networks.overflowing(), device).device, MESSAGES]
    except VoxwarpError as error:
        return [f"{type(error).__name__}: {error}", MESSAGES]


def refused(without):
    if without == "cupy":
        gpu.import_cupy, sys.modules["cupy"] = IMPORT_CUPY, None
    if without == "provider":
        runtime.onnxruntime().get_available_providers = lambda: ["CPUExecutionProvider"]
    opened("auto")
    return [opened("cuda")[0], *opened("auto")]


def out_of_memory():
    model, inputs = networks.mixed()
    session = Session(model, "cuda")
    _runtime().standin_limit_allocations(ctypes.c_size_t(0))
    try:
        session.run(inputs)
    except VoxwarpError as error:
        return f"{type(error).__name__}: {error}"
    return "it ran"


if __name__ == "__main__":
    # First in the process, so that they win over real libraries that ONNX Runtime preloads.
    for library in Path(os.environ["LD_LIBRARY_PATH"]).glob("lib*.so.*"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(library.name)
    warnings.simplefilter("error", RuntimeWarning)  # a plan that fails would only warn
    IMPORT_CUPY, gpu.import_cupy = gpu.import_cupy, lambda: CUPY
    logging.getLogger("voxwarp").addFilter(lambda record: MESSAGES.append(record.getMessage()))
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
