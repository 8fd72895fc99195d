"""Whole networks and a sliding-window job: their values against the CPU's, and times."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import onnx
import torch

from voxwarp.ops.arrays import placement, volume
from voxwarp.ops.session import ManagedSession

from . import models, setting_up
from .bench import difference
from .torch_graph import to_torch

PRECISIONS = ("fp16", "fp32")
LIMIT = 2e-2  # Of the range. TF32 has no more digits than float16.


def unet(bench):
    _prove(bench, models.unet(bench))


def frame(bench):
    _prove(bench, models.frame(bench))


def compiled_unet(bench):
    _race(bench, models.unet(bench))


def compiled_frame(bench):
    _race(bench, models.frame(bench))


def session_for(bench, network, precision, **options):
    """As the runner has it: keypoints get all of float32's digits."""
    exact = network.path.stem.endswith("motion")
    options |= {"precision": "fp32" if exact else precision, "tf32": not exact}
    return bench.session(network.path, **options)


def _ours(bench, network, precision):
    """The session, its difference from the CPU, and its seconds."""
    session, feeds = session_for(bench, network, precision), bench.upload(network.feeds)
    pending = session.start(feeds)
    assert pending.wait(), "the results are not finite"
    found = {name: placement.to_host(array) for name, array in pending.value.items()}
    return session, difference(found, network.expected), bench.seconds(lambda: session.start(feeds))


def _theirs(bench, network, compiled=False):
    """torch's difference from the CPU and its seconds, in float16."""
    model = onnx.load(network.path)
    function = to_torch(model, bench.device, half=True)
    if compiled:
        function = torch.compile(function, backend="eager" if bench.rehearsal else "inductor")
    feeds = [torch.from_numpy(network.feeds[v.name]).to(bench.device) for v in model.graph.input]

    def run():
        with torch.autocast(bench.device, torch.float16):
            return function(*feeds)

    found = dict(zip(network.expected, (y.float().cpu().numpy() for y in run()), strict=True))
    return difference(found, network.expected), bench.seconds(run)


def _prove(bench, networks):
    for precision, network in itertools.product(PRECISIONS, networks):
        with bench.attempt(what := f"{network.path.stem}, {precision}"):
            session, error, seconds = _ours(bench, network, precision)
            facts = {"ms": 1000 * seconds, "difference": error, "segments": bench.segments}
            bench.say(what, bench.verdict(error < LIMIT), **facts)
            if precision == "fp16":
                steps = session.explain(bench.upload(network.feeds)).steps
                for step in sorted(steps, key=lambda step: -step.seconds)[:8]:
                    bench.say(f"    {str(step)[:130]}")
                error, eager = _theirs(bench, network)
                facts = {"ms": 1000 * eager, "difference": error, "we_are": eager / seconds}
                bench.say(f"{network.path.stem}, torch in float16, eager", **facts)


def _race(bench, networks):
    """The heaviest network first, since compiling may use up the time."""
    ours = theirs = 0
    for network in reversed(networks):
        seconds, (error, compiled) = _ours(bench, network, "fp16")[2], _theirs(bench, network, True)
        facts = {"ms": 1000 * compiled, "difference": error, "we_are": compiled / seconds}
        bench.say(f"{network.path.stem}, torch in float16, compiled", **facts)
        ours, theirs = ours + seconds, theirs + compiled
    verdict = bench.verdict(True, ours < theirs)
    bench.say("ahead of torch.compile", verdict, we_are=theirs / ours, segments=bench.segments)


def _label(session, scan, side, step):
    """The calls that `segment` makes for overlapping windows, without its reading of files."""
    (name,), (output,) = ([spec.name for spec in s] for s in (session.inputs, session.outputs))
    bell = np.hanning(side + 2)[1:-1].astype(np.float32) + 0.1
    weights = placement.to_device(bell[:, None, None] * bell[:, None] * bell, session.device)
    corners = itertools.product(*(range(0, n - side + 1, step) for n in scan.shape))
    boxes = [tuple(slice(at, at + side) for at in corner) for corner in corners]
    runs = (
        session.start({name: placement.to_device(scan[None, None, *box], session.device)})
        for box in boxes
    )
    mean = None
    for box, (run, _) in zip(boxes, itertools.pairwise(itertools.chain(runs, [0])), strict=True):
        assert run.wait(), "the scores are not finite"
        mean = mean or volume.weighted_mean(run.value[output][0], scan.shape)
        mean.add(box, run.value[output][0], weights)
    taps = [
        SimpleNamespace(index=np.arange(n)[:, None], weight=np.ones((n, 1))) for n in scan.shape
    ]
    labels = np.zeros(scan.shape, np.uint8)
    assert volume.decide(mean.finish(), taps, range(4), labels)
    return labels, len(boxes)


def windows(bench):
    ((path, feeds, _),) = models.unet(bench)
    side = feeds["x"].shape[-1]
    shape = (2 * side, side * 3 // 2, side) if not bench.rehearsal else (2 * side, side, side)
    job = np.random.default_rng(0).normal(size=shape).astype(np.float32), side, side // 2
    setting_up.wait_for_build()
    expected, _ = _label(ManagedSession(path, "cpu"), *job)
    for precision in PRECISIONS:
        session = bench.session(path, precision=precision)
        _label(session, *job)
        start = time.perf_counter()
        labels, count = _label(session, *job)
        each, same = (time.perf_counter() - start) / count, float((labels == expected).mean())
        facts = {"ms_a_window": 1000 * each, "same_labels": same, "segments": bench.segments}
        bench.say(f"{count} windows, {precision}", bench.verdict(same > 0.99), **facts)
