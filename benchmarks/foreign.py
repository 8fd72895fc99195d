"""Networks that we did not write, through `voxwarp optimize`, against stock ONNX Runtime."""

import contextlib
import io
import warnings

import torch

from voxwarp.ops.optimize.optimizer import OptimizeOptions, optimize_file

from .report import Row
from .runtimes import ORT, OURS, load, race

# Rules that these networks are here for, by a word of their names.
COUNTED = {
    "norms": "norm on",
    "BiasSplitGelu": "BiasSplit",
    "attention": "attention",
    "activations": "activation",
}


class _Denoiser(torch.nn.Module):
    def __init__(self):
        from diffusers import UNet2DConditionModel

        super().__init__()
        self.unet = UNet2DConditionModel(
            block_out_channels=(64, 128, 256),
            down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
            layers_per_block=1,
            cross_attention_dim=96,
            attention_head_dim=4,
        )

    def forward(self, sample, step, text):
        return self.unet(sample, step, text).sample


def _let_torchvision_import():
    """Its compiled part doesn't load beside torch's CPU build. timm needs only the rest."""
    if torch.__version__.endswith("+cpu"):
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")


def networks():
    """Name, module and inputs. All are seeded but ResNet-18, which has its published weights."""
    _let_torchvision_import()
    import timm
    from monai.networks import nets

    torch.manual_seed(0)
    latents = torch.randn(2, 4, 32, 32), torch.tensor([400.0]), torch.randn(2, 77, 96)
    yield "diffusers UNet2DConditionModel", _Denoiser(), latents
    volume = (torch.randn(1, 1, 64, 64, 64),)
    yield (
        "MONAI UNet",
        nets.UNet(3, 1, 4, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2),
        volume,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        basic = nets.BasicUNet(out_channels=4)
    yield "MONAI BasicUNet", basic, volume
    yield "MONAI SegResNet", nets.SegResNet(init_filters=16, out_channels=4), volume
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
    yield "timm ResNet-18", resnet, (torch.randn(1, 3, 224, 224),)


def export(module, inputs, path, dynamo):
    names = [f"x{index}" for index in range(len(inputs))]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), inputs, path, input_names=names, dynamo=dynamo, verbose=False
        )
    return {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}


def rows(folder):
    for index, (name, module, inputs) in enumerate(networks()):
        for dynamo, exporter in enumerate(("TorchScript", "dynamo")):
            plain, fast = (folder / f"{kind}{index}{dynamo}.onnx" for kind in ("plain", "fast"))
            feeds = export(module, inputs, plain, bool(dynamo))
            done = optimize_file(plain, fast, OptimizeOptions(), {})
            runs = {OURS: load(OURS, fast), ORT: load(ORT, plain)}
            times = race({k: lambda run=run, x=feeds: run(x) for k, run in runs.items()}, rounds=5)
            counts = {
                label: sum(count for rule, count in done.applied.items() if word in rule)
                for label, word in COUNTED.items()
            }
            fused = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
            yield Row(f"{name} ({exporter})", times, ORT, 1, notes={"fused": fused})
