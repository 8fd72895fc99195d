"""The suite's nine networks as plain ONNX graphs, each with an input.

MONAI's have seeded weights, since their speed does not depend on them. The others are trained, and
get a real head where one is at hand.
"""

import contextlib
import io
import warnings

import nibabel
import numpy as np
import onnx

from tests.liveportrait import REFERENCE, seeded_graph
from tests.liveportrait.seeded import seeded_field
from voxwarp.configs import load_config
from voxwarp.models import store, unets
from voxwarp.ops import Session

from .segment_process import VOLUMES


def _nnunet(nets, rank, widths):
    stages = len(widths)
    return nets.DynUNet(
        rank,
        1,
        14,
        kernel_size=[3] * stages,
        strides=[1] + [2] * (stages - 1),
        upsample_kernel_size=[2] * (stages - 1),
        filters=widths,
    )


def _basic_unet(nets):
    nearest = {"upsample": "nontrainable"}
    network = nets.BasicUNet(3, 1, 4, (32, 32, 64, 128, 256, 32), **nearest)
    for module in network.modules():
        if type(module).__name__ == "Upsample":
            module.mode, module.align_corners = "nearest", None
    return network


# Each name has a function that builds the network from `monai.networks.nets`, and an input shape.
_MONAI = {
    "BasicUNet": (_basic_unet, (1, 1, 96, 96, 96)),
    "nnU-Net 3D": (
        lambda nets: _nnunet(nets, 3, (32, 64, 128, 256, 320, 320)),
        (1, 1, 128, 128, 128),
    ),
    "nnU-Net 2D": (
        lambda nets: _nnunet(nets, 2, (32, 64, 128, 256, 512, 512, 512, 512)),
        (1, 1, 512, 512),
    ),
    "SegResNet": (
        lambda nets: nets.SegResNet(init_filters=32, out_channels=4),
        (1, 1, 96, 96, 96),
    ),
    "SwinUNETR": (lambda nets: nets.SwinUNETR(1, 14, feature_size=48), (1, 1, 96, 96, 96)),
    "MedNeXt": (
        lambda nets: nets.mednext.create_mednext("S", in_channels=1, out_channels=4),
        (1, 1, 96, 96, 96),
    ),
}
NAMES = (*_MONAI, "MeshNet", "MindSnap", "deepbet")


def _export(name, path):
    import torch
    from monai.networks import nets

    build, shape = _MONAI[name]
    torch.manual_seed(0)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        network, x = build(nets).eval(), torch.zeros(shape)
        with torch.no_grad():
            torch.onnx.export(network, (x,), path, input_names=["x"], dynamo=False)


def _write_mindsnap(path):
    """Write brainchop's MindSnap, for 160 voxels a side: at 256 its scores alone take 7 GB."""
    from training.teacher import MindSnap

    network = MindSnap(160)
    g, last = network.graph, network.weight.T.reshape(104, 24, 1, 1, 1)
    g.output(g.op("Conv", network.features, last, network.bias), "y")
    onnx.save(g.model(), path)


def published(name, file):
    """Return a built-in model's graph. Its weights come from the test media or the store."""
    at_hand = next(VOLUMES.parent.glob(f"weights/*/{file}"), None)
    return unets.built_graph(name, at_hand or store.fetch(load_config(name), [file])[file])


def _head(side):
    """Return the middle of a 1 mm head, scaled to between 0 and 1, or noise if none is at hand."""
    if not (scan := VOLUMES / "brain/colin27_t1.nii.gz").exists():
        return np.random.default_rng(0).random((1, 1, side, side, side), np.float32)
    image = nibabel.load(scan)
    to_lia = nibabel.orientations.ornt_transform(
        nibabel.io_orientation(image.affine), nibabel.orientations.axcodes2ornt("LIA")
    )
    voxels = image.as_reoriented(to_lia).get_fdata(dtype=np.float32)
    voxels = np.pad(np.minimum(voxels / np.percentile(voxels, 98), 1), 128)
    middle = tuple(slice((n - side) // 2, (n + side) // 2) for n in voxels.shape)
    return np.ascontiguousarray(voxels[middle][None, None], np.float32)


def liveportrait_frame(prepared):
    """Return the two graphs of a frame, on seeded weights, and the first one's inputs.

    The engine's are `prepared`: they leave out the work for the source, which is done only once.
    """
    known = {"volume": seeded_field(1, (1, 32, 16, 64, 64))}
    known["source"] = REFERENCE["warping/kp_source"].reshape(1, 21, 3)
    feeds = known | {"driving": REFERENCE["warping/kp_driving"].reshape(1, 21, 3)}
    if not prepared:
        return [seeded_graph("warping"), seeded_graph("generator")], feeds
    feeds |= Session(seeded_graph("warping_source")).run(known)
    return [seeded_graph("warping_frame"), seeded_graph("generator_folded")], feeds


def network(name, folder):
    """Return the graph's path and an input. A graph that is in `folder` already is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name.replace(' ', '_')}.onnx"
    if name in _MONAI:
        if not path.exists():
            _export(name, path)
        return path, np.random.default_rng(0).standard_normal(_MONAI[name][1], np.float32)
    if name == "MindSnap":
        if not path.exists():
            _write_mindsnap(path)
        return path, _head(160)
    if name == "MeshNet":
        return VOLUMES.parent / "weights/meshnet/meshnet.onnx", _head(256)
    return published("deepbet", "model.pt"), _head(256)
