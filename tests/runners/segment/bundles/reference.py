"""Seeded weights for a bundle, and its labels as MONAI's own parser and transforms give them."""

import numpy as np
import torch
from monai.bundle import ConfigParser


def parsed(bundle, changes=None):
    parser = ConfigParser()
    parser.read_config(next(bundle.glob("configs/inference.*")))
    parser.update({"bundle_root": str(bundle), **(changes or {})})
    return parser


def seed_weights(bundle, parser, scan, file="model.pt", side=32):
    """Shift and scale the last convolution, so that every class wins somewhere in the scan."""
    torch.manual_seed(0)
    network = parser.get_parsed_content("network_def").eval()
    layers = [m for m in network.modules() if isinstance(m, torch.nn.modules.conv._ConvNd)]
    image = parser.get_parsed_content("preprocessing")({"image": scan})["image"].as_tensor()
    rank = layers[0].weight.ndim - 2
    x = torch.nn.functional.interpolate(image[None], (side,) * 3)
    with torch.no_grad():
        scores = network(x if rank == 3 else x[..., side // 2])[0].flatten(1)
        last = [layer for layer in layers if layer.out_channels == len(scores)][-1]
        last.bias -= scores.mean(1)
    (bundle / "models").mkdir(exist_ok=True)
    torch.save(network.state_dict(), bundle / "models" / file)
    return network


def monai_output(parser, network, scan):
    """Return what the bundle would save, as (channels, *the scan's shape)."""
    data = parser.get_parsed_content("preprocessing")({"image": scan})
    # MONAI 1.6 undoes NormalizeIntensityd on the prediction; the bundles' own releases did not.
    steps, done = parser.get_parsed_content("preprocessing"), data["image"].applied_operations
    steps.transforms = [t for t in steps.transforms if "Normalize" not in type(t).__name__]
    done[:] = [operation for operation in done if "Normalize" not in operation["class"]]
    with torch.no_grad():
        data["pred"] = parser.get_parsed_content("inferer")(data["image"][None], network)[0]
    for transform in parser.get_parsed_content("postprocessing").transforms:
        if type(transform).__name__ != "SaveImaged":
            data = transform(data)
    return np.rint(data["pred"].numpy())
