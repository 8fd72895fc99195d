"""Tiny ONNX models whose right answer NumPy can give."""

import numpy as np

from voxwarp.models.graph import GraphBuilder

CUTS = (300.5, 600.5)
LABELS = '[segment.labels]\n1 = "mid"\n2 = "bright"\n'
SHAPE = (1, 1, "d", "h", "w")


def band_logits(values, cuts=CUTS):
    """Class n has the highest logit between cuts n - 1 and n."""
    offsets = np.cumsum([0, *cuts])
    return np.stack([(n * values - offset) / 100 for n, offset in enumerate(offsets)])


def bands(values, cuts=CUTS):
    return np.digitize(values, cuts)


def band_graph(cuts=CUTS, *, centred=False, lopsided=False, shape=SHAPE):
    """`centred` makes each voxel depend on its window, and `lopsided` on the axes' directions."""
    g = GraphBuilder("bands")
    x = g.input("x", shape)
    if shape[1] > 1:
        x = g.op(
            "ReduceSum", g.op("Mul", x, np.eye(shape[1], dtype="f4")[-1].reshape(-1, 1, 1, 1)), [1]
        )
    if centred:
        x = g.op("Sub", g.op("Mul", x, 2.0), g.op("ReduceMean", x, [2, 3, 4]))
    if lopsided:
        x = g.op("Pad", x, [0, 0, 3, 2, 1, 0, 0, -3, -2, -1])
    slopes = np.arange(len(cuts) + 1.0).reshape(-1, 1, 1, 1) / 100
    offsets = band_logits(np.zeros((1, 1, 1)), cuts)
    g.output(g.op("Add", g.op("Mul", x, slopes), offsets), "y")
    return g.model()


def model_folder(folder, *, segment="", network="", labels=LABELS, graph=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "net.onnx").write_bytes((graph or band_graph()).SerializeToString())
    (folder / "model.toml").write_text(
        f"version = 1\n[segment]\n{segment}\n"
        f'[segment.network]\nfile = "net.onnx"\n{network}\n{labels}',
        encoding="utf-8",
    )
    return folder
