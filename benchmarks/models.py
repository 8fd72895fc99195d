"""Whole networks."""

from functools import partial

import numpy as np

from tests.liveportrait import REFERENCE, seeded_graph
from tests.liveportrait.seeded import seeded_field
from voxwarp.configs import load_config
from voxwarp.models import store, unets
from voxwarp.ops import Session

from . import float64
from .networks import write_narrow_network, write_reference_unet
from .peak import multiply_adds, peak
from .report import Row
from .runtimes import OPENVINO, OPENVINO_DEFAULT, ORT, OURS, load, peak_memory, race
from .segment_process import VOLUMES

_LIMIT = 1e-4


def _noise(size):
    return {"x": np.random.default_rng(0).standard_normal((1, 1, size, size, size), np.float32)}


def _errors(*runs, default_too=False):
    """Of ours and of the peers, each the worst over these (graph, inputs)."""
    exact = list(zip(runs, [float64.evaluate(*run) for run in runs], strict=True))

    def error(name):
        return max(float64.error(load(name, path)(x), y) for (path, x), y in exact)

    ours = error(OURS)
    text = f"{ours:.0e} ({error(ORT):.0e})" + " MISSED" * bool(ours > _LIMIT)
    default = (
        {f"error, {OPENVINO_DEFAULT}": f"{error(OPENVINO_DEFAULT):.0e}"} if default_too else {}
    )
    return {"error, ours (stock)": text} | default


def _share(seconds, *runs):
    done = sum(multiply_adds(run.session) for run in runs)
    return {"share of the peak": f"{done / seconds / peak():.0%}"}


def _unet(work, path, size, target, with_errors=True, **limits):
    (noise,) = _noise(size).values()
    feeds = {Session(path).inputs[0].name: noise}
    names = (OURS, ORT, OPENVINO, OPENVINO_DEFAULT)
    runs = {name: load(name, path) for name in names}
    times = race({name: partial(run, feeds) for name, run in runs.items()}, rounds=5, **limits)
    notes = _share(times[OURS], runs[OURS])
    del runs
    notes |= _errors((path, feeds), default_too=True) if with_errors else {}
    return Row(work, times, OPENVINO, target, notes=notes)


def _published(name, file):
    """The weights come through the store, or from the test media where those are at hand."""
    at_hand = next(VOLUMES.parent.glob(f"weights/*/{file}"), None)
    return unets.built_graph(name, at_hand or store.fetch(load_config(name), [file])[file])


def _liveportrait():
    """Stock ONNX Runtime runs the plain graphs; we run what the engine runs for each frame."""
    known = {"volume": seeded_field(1, (1, 32, 16, 64, 64))}
    known["source"] = REFERENCE["warping/kp_source"].reshape(1, 21, 3)
    plain = known | {"driving": REFERENCE["warping/kp_driving"].reshape(1, 21, 3)}
    prepared = plain | Session(seeded_graph("warping_source")).run(known)

    def frame(warp, draw, feeds):
        return draw({"features": warp(feeds)[0]})

    ours = [load(OURS, seeded_graph(graph)) for graph in ("warping_frame", "generator_folded")]
    stock = [load(ORT, seeded_graph(graph)) for graph in ("warping", "generator")]
    times = race({OURS: partial(frame, *ours, prepared), ORT: partial(frame, *stock, plain)}, 5)
    share = _share(times[OURS], *ours)
    del ours, stock
    features = {"features": seeded_field(1, (1, 256, 64, 64))}
    runs = (seeded_graph("warping"), plain), (seeded_graph("generator"), features)
    notes = {OPENVINO: "has no 5D sampling"} | share | _errors(*runs)
    return Row("LivePortrait frame", times, ORT, 3, notes=notes)


def rows(folder):
    write_reference_unet(unet := folder / "unet.onnx")
    yield _unet("reference U-Net", unet, 96, 4.5)
    memory = {name: peak_memory(name, unet, _noise(96)) for name in (OURS, ORT, OPENVINO)}
    yield Row("reference U-Net, peak memory", memory, OPENVINO, 1 / 0.7, unit="B")
    # OpenVINO's own rounding takes it 2e-3 from this network's float64 result.
    yield _unet(
        "deepbet's main network", _published("deepbet", "model.pt"), 256, 2.3, tolerance=5e-3
    )
    head = _published("hippodeep-head", "params_head_00075_00000.pt")
    yield _unet("hippodeep's head", head, 64, 2)
    if (meshnet := VOLUMES.parent / "weights/meshnet/meshnet.onnx").exists():
        # In float64 it would take 12 GB, so it is only held to the other runtimes.
        yield _unet("MeshNet", meshnet, 256, 2.5, with_errors=False)
    for width in (10, 21):
        write_narrow_network(narrow := folder / f"narrow{width}.onnx", width, 96)
        yield _unet(f"like MeshNet, {width} channels", narrow, 96, 2, with_errors=False)
    yield _liveportrait()
