"""The networks on seeded weights, with inputs and the CPU's results. Kept from part to part."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks.networks import write_reference_unet
from voxwarp._common.cache import cache_dir
from voxwarp._common.files import atomic_path
from voxwarp.ops.core.runtime import onnxruntime

_FRAME = {
    "motion": "motion_extractor",
    "warping_frame": "warping_module",
    "generator_folded": "spade_generator",
}


class Network(NamedTuple):
    path: Path
    feeds: dict
    expected: dict


def _kept(name, write):
    path = cache_dir() / f"{name}.onnx"
    if not path.exists():
        with atomic_path(path) as draft:
            write(draft)
    return path


def _with_results(path, given=()):
    """By stock ONNX Runtime, on the plain graph."""
    if not (kept := path.with_suffix(".npz")).exists():
        session = onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"])
        rng = np.random.default_rng(0)
        feeds = {v.name: rng.random(v.shape, np.float32) - 0.5 for v in session.get_inputs()}
        feeds |= {name: given[name] for name in feeds if name in given}
        names = [f"out/{value.name}" for value in session.get_outputs()]
        with atomic_path(kept) as draft:
            np.savez(draft, **feeds, **dict(zip(names, session.run(None, feeds), strict=True)))
    arrays = dict(np.load(kept))
    expected = {name[4:]: arrays.pop(name) for name in list(arrays) if name.startswith("out/")}
    return Network(path, arrays, expected)


def unet(bench):
    size = {"side": 8, "first": 4, "last": 8} if bench.rehearsal else {}
    path = _kept(f"unet{size.get('side', '')}", lambda path: write_reference_unet(path, **size))
    return [_with_results(path)]


def _seeded(network, checkpoint):
    from tests.liveportrait import seeded
    from voxwarp.models.liveportrait import generator, motion, warping

    (table,) = json.loads(seeded.MANIFEST.read_text())["checkpoints"][f"{checkpoint}.pth"]["tables"]
    module = next(module for module in (generator, motion, warping) if hasattr(module, network))
    return getattr(module, network)(seeded.seeded_tensors(1, checkpoint, table["tensors"]), network)


def _toy(network):
    from tests.liveportrait import toys

    toys.TOYS[network](g := toys.GraphBuilder(network))
    return g.model()


def frame(bench):
    """The three networks that run for each of LivePortrait's frames."""
    if (
        bench.rehearsal
    ):  # The real ones are too large for the host executor, but their code must load.
        _kept(
            "seeded", lambda path: path.write_text(_seeded("motion", _FRAME["motion"]).graph.name)
        )
    networks = []
    for name, checkpoint in _FRAME.items():

        def write(path, name=name, checkpoint=checkpoint):
            onnx.save(_toy(name) if bench.rehearsal else _seeded(name, checkpoint), path)

        path = _kept(f"toy-{name}" if bench.rehearsal else name, write)
        networks.append(_with_results(path, networks[-1].expected if networks else ()))
    return networks
