"""The suite of nine networks, against peers as they come and against an earlier release.

    python -m benchmarks.suite [NAME ...] [--release PYTHON] [--folder FOLDER]

`--release` is the interpreter of an environment that has the earlier release. `--folder` keeps the
exported networks for the next time. Without names, the tables of docs/performance.md are rewritten.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from voxwarp.ops import Session
from voxwarp.ops.backends.cpu.native import kernels
from voxwarp.ops.core.program import VIEW

from . import report, suite_networks
from .runtimes import OPENVINO, ORT, OURS
from .suite_process import SAMPLE_STEP

SINGLE, RELEASE, PORTRAIT = "voxwarp in fp32", "release", "LivePortrait"
NAMES = (*suite_networks.NAMES, PORTRAIT)
_SMALL_ERROR = 5e-3  # A larger one is held against that of bfloat16.
_ROUNDS = 7
_HEAVY_SHARE = 0.01  # Of a network's time. Such a layer should have work for 32 threads.


class Runner:
    """One runtime in a process of its own, so that each has its own memory and threads."""

    def __init__(self, python, runtime, paths, feeds, folder):
        folder.mkdir()
        np.savez(inputs := folder / "inputs.npz", **feeds)
        script, sample = Path(__file__).with_name("suite_process.py"), folder / "sample.npy"
        self._process = subprocess.Popen(
            [python, "-P", script, runtime, inputs, sample, *paths],
            env=os.environ | {"VOXWARP_CACHE": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        facts = json.loads(self._process.stdout.readline())
        self.bytes, self.precision, self.sample = (
            facts["bytes"],
            facts["precision"],
            np.load(sample),
        )

    def seconds(self):
        time.sleep(0.1)  # The threads of the runtime before may still be spinning.
        print(file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


def _distance(found, expected):
    """Return the relative L2 error."""
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _in_bfloat16(path, feeds):
    """Run a network with its convolutions' inputs and weights rounded to bfloat16."""
    model = onnx.load(path)
    nodes, weights = [], {tensor.name: tensor for tensor in model.graph.initializer}
    bfloat16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    for node in model.graph.node:
        if node.op_type in ("Conv", "ConvTranspose"):
            weight = weights[node.input[1]]
            rounded = numpy_helper.to_array(weight).astype(bfloat16).astype(np.float32)
            weight.CopyFrom(numpy_helper.from_array(rounded, weight.name))
            narrow, wide = (f"{node.output[0]}/{kind}" for kind in ("narrow", "wide"))
            nodes += [
                helper.make_node("Cast", node.input[:1], [narrow], to=onnx.TensorProto.BFLOAT16),
                helper.make_node("Cast", [narrow], [wide], to=onnx.TensorProto.FLOAT),
            ]
            node.input[0] = wide
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return next(iter(Session(model).run(feeds).values())).ravel()[::SAMPLE_STEP]


def many_cores(path, feeds):
    """Return the share of one thread's time that others can't help with, and a heavy
    convolution's least number of tasks. What ONNX Runtime runs counts as serial.
    """
    session, steps = Session(path, precision="fp16", threads=2), []
    session.run(feeds)
    before, start = kernels().shared_seconds(), time.perf_counter()
    session._run(feeds, {}, steps)
    seconds, shared = time.perf_counter() - start, kernels().shared_seconds() - before
    (program,) = session._programs.values()
    planned = [step for step in program.steps if step.op != VIEW]
    heavy = [p for p, s in zip(planned, steps, strict=True) if s.seconds > _HEAVY_SHARE * seconds]
    # One thread would have taken twice as long over what the two shared.
    tasks = [step.attributes["tasks"] for step in heavy if "tasks" in step.attributes]
    return (seconds - shared) / (seconds + shared), min(tasks)


def race(paths, feeds, peer, release):
    """Time us, the release and a `peer`, which is its label, runtime, paths and inputs."""
    entries = [(OURS, "fp16", paths, feeds), (SINGLE, "fp32", paths, feeds), peer]
    entries += [(RELEASE, "fp32", paths, feeds)] if release else []
    with tempfile.TemporaryDirectory() as folder:
        runners = {
            label: Runner(
                release if label == RELEASE else sys.executable, *how, Path(folder, label)
            )
            for label, *how in entries
        }
        rounds = [{k: runner.seconds() for k, runner in runners.items()} for _ in range(_ROUNDS)]
        for runner in runners.values():
            runner.close()
    errors = {k: _distance(runner.sample, runners[SINGLE].sample) for k, runner in runners.items()}
    precision = runners[peer[0]].precision
    # In float32 too, OpenVINO's own rounding takes it 9e-3 from deepbet's result.
    assert errors[peer[0]] < (0.2 if precision == "bf16" else 2e-2), f"{paths}: {errors}"
    assert errors.get(RELEASE, 0) < 1e-3, f"{paths}: {errors}"
    result = {
        "seconds": {label: statistics.median(r[label] for r in rounds) for label in runners},
        "bytes": {label: runner.bytes for label, runner in runners.items()},
        "precision": precision,
        "error": errors[OURS],
        "bfloat16 error": errors[peer[0]] if precision == "bf16" else None,
    }
    return result, runners[SINGLE].sample


def measure(name, folder, release):
    if name == PORTRAIT:
        plain, engine = (suite_networks.liveportrait_frame(prepared) for prepared in (False, True))
        return {"name": name} | race(*engine, (ORT, "stock", *plain), release)[0]
    path, x = suite_networks.network(name, folder)
    feeds = {onnx.load(path).graph.input[0].name: x}
    result, exact = race([path], feeds, (OPENVINO, "openvino", [path], feeds), release)
    if result["error"] >= _SMALL_ERROR and not result["bfloat16 error"]:
        result["bfloat16 error"] = _distance(_in_bfloat16(path, feeds), exact)
    serial, tasks = many_cores(path, feeds)
    return {"name": name, **result, "serial": serial, "tasks": tasks}


def portrait_line(result):
    times = ", ".join(f"{report.duration(t)} ({label})" for label, t in result["seconds"].items())
    sizes = ", ".join(f"{size / 1e6:.0f}" for size in result["bytes"].values())
    return f"A LivePortrait frame takes {times}; in that order {sizes} MB."


def _mean(ratios):
    return f"**{statistics.geometric_mean(ratios):.2f}x**"


def tables(results):
    """Return the table of times, and that of memory, errors and work for many cores."""
    labels = list(results[0]["seconds"])
    pairs = [(OPENVINO, OURS), (RELEASE, OURS), (RELEASE, SINGLE)][: 3 if RELEASE in labels else 1]
    heads = {
        OURS: "`fp16`",
        SINGLE: "`fp32`",
        OPENVINO: f"OpenVINO, {results[0]['precision']}",
        RELEASE: "release",
    }
    ratios = [[r["seconds"][peer] / r["seconds"][own] for peer, own in pairs] for r in results]
    times = [
        ["network", *map(heads.get, labels), *(f"{peer} / {heads[own]}" for peer, own in pairs)]
    ]
    for result, own in zip(results, ratios, strict=True):
        cells = map(report.duration, result["seconds"].values())
        times.append([result["name"], *cells, *(f"{ratio:.2f}x" for ratio in own)])
    times.append(["geometric mean", *[""] * len(labels), *map(_mean, zip(*ratios, strict=True))])

    rest = [
        [
            "network",
            *(f"MB, {heads[label]}" for label in labels),
            "error",
            "in bfloat16",
            "serial",
            "tasks",
        ]
    ]
    for r in results:
        sizes = (f"{size / 1e6:.0f}" for size in r["bytes"].values())
        errors = (f"{r[key]:.1e}" if r[key] else "" for key in ("error", "bfloat16 error"))
        rest.append([r["name"], *sizes, *errors, f"{r['serial']:.1%}", str(r["tasks"])])
    return f"{report.markdown(times)}\n\n{report.markdown(rest)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--release")
    parser.add_argument("--folder", type=Path)
    given, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for name in given.names or NAMES:
            results.append(measure(name, given.folder or Path(folder), given.release))
            print(json.dumps(results[-1]), flush=True)
    if not given.names:
        write(results)


def write(results):
    *networks, portrait = results
    print(text := f"{tables(networks)}\n\n{portrait_line(portrait)}\n\n{report.machine()}")
    report.write("suite", text)
    ratios = {r["name"]: r["seconds"][OPENVINO] / r["seconds"][OURS] for r in networks}
    report.chart(ratios, f"OpenVINO, which chose {networks[0]['precision']}")


if __name__ == "__main__":
    main()
