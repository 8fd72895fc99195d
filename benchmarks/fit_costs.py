"""Refits the constants of the CPU's cost models to this machine, and prints them.

    python -m benchmarks.fit_costs [--layers 40]

It times random layers by each algorithm on one thread, and fits the logarithms of the constants in
`ops/backends/cpu/conv/costs.py` by least squares, held loosely to their present values. Copy them
there only if they choose better: the last line says how much slower than the best the choices are.
"""

import argparse
import math
import time
from unittest import mock

import numpy as np
from scipy.optimize import least_squares

from tests.ops.graphs import Graph
from voxwarp.ops import Session
from voxwarp.ops.backends.cpu import steps
from voxwarp.ops.backends.cpu.conv import costs, rowwise, winograd
from voxwarp.ops.backends.cpu.conv.direct import Direct

_MOST_PRODUCTS = 4e9  # For a layer, so that it takes a tenth of a second.
_STIFFNESS = 0.15  # What changing a constant by a factor counts, against missing a time by it.
_NOT_TIMES = ("SET_UP_RATE", "WIDE_SET_UP_RATE", "IDLE_TASKS")  # Prices of memory and idle cores.
CONSTANTS = [
    (model, name)
    for model in (costs.DirectCosts, costs.RowwiseCosts, costs.WinogradCosts)
    for name, value in vars(model).items()
    if name.isupper() and isinstance(value, int | float) and name not in _NOT_TIMES
]


def random_network(seed):
    g = Graph(seed)
    rank, dilation = int(g.rng.choice([2, 3, 3])), int(g.rng.choice([1, 1, 1, 4]))
    inputs, outputs = g.rng.choice([1, 5, 16, 32, 64, 128, 256], 2).tolist()
    pixels = min(_MOST_PRODUCTS / (3**rank * inputs * outputs), 2e7 / max(inputs, outputs), 1e6)
    x = g.input(1, inputs, *[max(round(pixels ** (1 / rank) * g.rng.uniform(0.5, 1)), 4)] * rank)
    window = {"dilations": [dilation] * rank, "pads": [dilation] * 2 * rank}
    return g.model(g.Elu(g.conv(x, inputs, outputs, [3] * rank, **window))), g.feeds


def makers(layer, machine):
    """Functions that plan the layer, one for each algorithm and a few of Winograd's tiles."""
    yield lambda: Direct(layer, machine, "dense")
    for candidate in rowwise.candidates(layer, machine):
        yield lambda depth=candidate._depth: rowwise.Rowwise(layer, machine, depth)
    for candidate in winograd.candidates(layer, machine)[:9:3]:
        yield lambda axes=candidate._axes: winograd.Winograd(layer, machine, axes)


def measure(seed):
    """For each way to run one layer: what plans it, and its seconds."""
    model, feeds = random_network(seed)
    with mock.patch.object(steps, "choose", wraps=steps.choose) as spy:
        Session(model)
    for make in makers(*spy.call_args.args[:2]):
        with mock.patch.object(steps, "choose", return_value=make()):
            session = Session(model, threads=1)
        with mock.patch.object(time, "perf_counter", time.thread_time):
            runs = [session.explain(feeds).steps for _ in range(2)]
        yield make, min(step.seconds for run in runs for step in run if step.op == "Conv")


def estimates(layers):
    return [np.array([make().cycles for make, _ in ways]) for ways in layers]


def regret(layers):
    """How many times slower than the best way the chosen one is, in the geometric mean."""
    times = [np.array([seconds for _, seconds in ways]) for ways in layers]
    pairs = zip(times, estimates(layers), strict=True)
    return math.exp(np.mean([np.log(t[cycles.argmin()] / t.min()) for t, cycles in pairs]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--layers", type=int, default=40)
    layers = [list(measure(seed)) for seed in range(parser.parse_args().layers)]
    times = np.log([seconds for ways in layers for _, seconds in ways])
    present, before = np.array([getattr(*constant) for constant in CONSTANTS]), regret(layers)

    def misses(changes):
        for (model, name), value in zip(CONSTANTS, present * np.exp(changes), strict=True):
            setattr(model, name, value)
        errors = np.log(np.concatenate(estimates(layers))) - times
        return np.r_[errors - errors.mean(), _STIFFNESS * changes]  # The mean is the clock's rate.

    fit = least_squares(misses, np.zeros(len(present)), bounds=(-2, 2), max_nfev=8)
    misses(fit.x)
    for (model, name), old in zip(CONSTANTS, present, strict=True):
        print(f"{model.__name__}.{name} = {getattr(model, name):.3g}  # was {old:g}")
    print(f"The choices take {before:.2f} times the best's time now, and {regret(layers):.2f} so.")


if __name__ == "__main__":
    main()
