"""Take a torch or MONAI module to a model folder, and label a cohort with it. Needs torch."""

from pathlib import Path

import torch

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners import Segmenter

# Your trained network goes here. This one sorts voxels by their mean brightness: dark, mid, bright.
network = torch.nn.Conv3d(1, 3, 3, padding=1)
network.weight.data[:] = torch.tensor([0.0, 10.0, 20.0]).reshape(3, 1, 1, 1, 1) / 27
network.bias.data[:] = torch.tensor([0.0, -4.0, -12.0])

folder = Path("tissue")
folder.mkdir(exist_ok=True)
window = torch.zeros(1, 1, 64, 64, 64)
torch.onnx.export(network.eval(), (window,), folder / "unet.onnx", external_data=False)
(folder / "model.toml").write_text("""\
version = 1

[segment]
before = [
  { step = "orient", axes = "RAS" },
  { step = "resample", spacing = 2 },
  { step = "rescale", percentiles = [0.5, 99.5] },
]

[segment.network]
file = "unet.onnx"
window = [64, 64, 64]

[segment.labels]
1 = "mid"
2 = "bright"
""")

scans = fetch(load_config("samples"), ["scan.nii.gz"]).values()
cohort = Segmenter(folder).segment_many(scans, "results")
print(cohort.volumes, cohort.page, sep="\n")
