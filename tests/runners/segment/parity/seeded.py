"""Networks with seeded weights, saved in each program's own format."""

import json
import math

import numpy as np

from tests.models.training_state import training_state

PLAIN = "dynamic_network_architectures.architectures.unet.PlainConvUNet"
RESIDUAL = "dynamic_network_architectures.architectures.unet.ResidualEncoderUNet"


class Tensors(dict):
    def __init__(self, seed):
        self.random = np.random.RandomState(seed)

    def draw(self, shape, spread, mean=0.0):
        return (mean + spread * self.random.standard_normal(shape)).astype(np.float32)

    def conv(self, name, outputs, inputs, kernel, bias=True):
        """The taps of a kernel mostly agree, which makes labels in patches and not in speckles."""
        size = math.prod(kernel)
        shared = self.draw((outputs, inputs, *[1] * len(kernel)), 1 / size)
        weight = shared + self.draw((outputs, inputs, *kernel), 0.7 / size)
        self[f"{name}.weight"] = weight * np.float32(math.sqrt(2 / inputs))
        if bias:
            self[f"{name}.bias"] = self.draw(outputs, 0.1)

    def norm(self, name, width, running=False):
        self[f"{name}.weight"] = self.draw(width, 0.1, 1)
        self[f"{name}.bias"] = self.draw(width, 0.1)
        if running:
            self[f"{name}.running_mean"] = self.draw(width, 0.1)
            self[f"{name}.running_var"] = self.draw(width, 0.05, 1)


def _save_torch(path, key, tensors, **rest):
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    converted = {id(array): torch.from_numpy(np.array(array)) for array in tensors.values()}
    rest |= training_state(converted.values())
    torch.save({key: {name: converted[id(a)] for name, a in tensors.items()}, **rest}, path)


def _nnunet_tensors(seed, channels, classes, widths, kernels, strides, residual, batch_norm):
    t, ones = Tensors(seed), (1,) * len(kernels[0])

    def block(name, outputs, inputs, kernel, bias=True):
        known = set(t)
        t.conv(f"{name}.conv", outputs, inputs, kernel, bias)
        t.norm(f"{name}.norm", outputs, batch_norm)
        if batch_norm:
            t[f"{name}.norm.num_batches_tracked"] = np.array(7)
        for key in sorted(set(t) - known):
            t[key.replace(".conv.", ".all_modules.0.").replace(".norm.", ".all_modules.1.")] = t[
                key
            ]

    if residual:
        block("encoder.stem.convs.0", widths[0], channels, kernels[0])
        channels = widths[0]
    for stage, (width, kernel, stride) in enumerate(zip(widths, kernels, strides, strict=True)):
        for index in range(2):
            if residual:
                name = f"encoder.stages.{stage}.blocks.{index}"
                block(f"{name}.conv1", width, channels, kernel)
                block(f"{name}.conv2", width, width, kernel)
                if channels != width:
                    block(f"{name}.skip.{int(max(stride) > 1)}", width, channels, ones, False)
            else:
                block(f"encoder.stages.{stage}.0.convs.{index}", width, channels, kernel)
            channels = width
    t.update({f"decoder.{name}": tensor for name, tensor in list(t.items())})
    for stage, level in enumerate(range(len(widths) - 2, -1, -1)):
        width = widths[level]
        t.conv(f"decoder.transpconvs.{stage}", channels, width, strides[level + 1], bias=False)
        t[f"decoder.transpconvs.{stage}.weight"] *= math.prod(strides[level + 1])
        t[f"decoder.transpconvs.{stage}.bias"] = t.draw(width, 0.1)
        for index in range(2):
            inputs = width * (2 - index)
            block(f"decoder.stages.{stage}.convs.{index}", width, inputs, kernels[level])
        t.conv(f"decoder.seg_layers.{stage}", classes, width, ones)
        t[f"decoder.seg_layers.{stage}.weight"] *= 8  # logits as large as a trained network's
        t[f"decoder.seg_layers.{stage}.bias"][0] += 3
        channels = width
    return t


def nnunet_results(parent, lowres=None, **arguments):
    """With `lowres`, the spacing of a first stage, it makes a cascade."""
    if lowres is None:
        return nnunet_folder(parent / "results", **arguments)
    nnunet_folder(parent / "nnUNetTrainer__p__3d_lowres", **arguments | {"spacing": lowres})
    last = parent / "nnUNetTrainer__p__3d_cascade_fullres"
    return nnunet_folder(last, previous="3d_lowres", seed=7, **arguments)


def nnunet_folder(
    folder,
    *,
    labels=4,
    regions=None,
    schemes=("CTNormalization",),
    masked=False,
    spacing=(1.5, 1.5, 1.5),
    window=(24, 24, 24),
    widths=(6, 12, 16),
    kernels=None,
    strides=None,
    residual=False,
    old_plans=False,
    trainer="nnUNetTrainer",
    folds=(0,),
    mirror=None,
    reader="SimpleITKIO",
    transpose=(0, 1, 2),
    resampling=None,
    contenders=None,
    previous=None,
    seed=0,
):
    """`labels` is their number with the background, or dataset.json's own table.

    With `contenders`, only so many classes ever win, as in any one part of a body. Among 118
    random ones there are so many near-ties that nnU-Net's float16 sums alone move 0.2 % of voxels.
    """
    kernels = kernels or [[3] * len(window)] * len(widths)
    strides = strides or [[1] * len(window)] + [[2] * len(window)] * (len(widths) - 1)
    if isinstance(labels, int):
        labels = {"background": 0} | {f"part {n}": n for n in range(1, labels)}
    rule = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None}
    base = {
        "data_identifier": "nnUNetPlans_3d_fullres",
        "preprocessor_name": "DefaultPreprocessor",
        "batch_size": 2,
        "patch_size": window,
        "spacing": spacing,
        "normalization_schemes": schemes,
        "use_mask_for_norm": [masked] * len(schemes),
        **{
            f"resampling_fn_{what}": "resample_data_or_seg_to_shape"
            for what in ("data", "seg", "probabilities")
        },
        "resampling_fn_data_kwargs": rule,
        "resampling_fn_seg_kwargs": rule | {"is_seg": True, "order": 1},
        "resampling_fn_probabilities_kwargs": rule | {"order": 1},
        "batch_dice": True,
        **({"previous_stage": previous} if previous else {}),
        **(_old_network if old_plans else _new_network)(widths, kernels, strides, residual),
    }
    found = {"mean": 35.0, "std": 110.0, "percentile_00_5": -900.0, "percentile_99_5": 240.0}
    plans = {
        "dataset_name": folder.parent.name,
        "plans_name": "nnUNetPlans",
        "image_reader_writer": reader,
        "transpose_forward": transpose,
        "transpose_backward": np.argsort(transpose).tolist(),
        "configurations": {
            "base": base,
            "3d_fullres": {"inherits_from": "base", **(resampling or {})},
        },
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {str(c): found for c in range(len(schemes))},
    }
    dataset = {
        "channel_names": {str(c): "CT" if s[:2] == "CT" else "T1" for c, s in enumerate(schemes)},
        "labels": labels,
        "file_ending": ".nii.gz",
        **({"regions_class_order": regions} if regions else {}),
    }
    folder.mkdir(parents=True)
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    classes = len(regions or labels.keys() - {"ignore"})
    channels = len(schemes) + (len(labels.keys() - {"ignore"}) - 1 if previous else 0)
    for index, fold in enumerate(folds):
        shape = (channels, classes, widths, kernels, strides, residual, trainer.endswith("BN"))
        tensors = _nnunet_tensors(seed + index, *shape)
        if contenders:
            bias = tensors[f"decoder.seg_layers.{len(widths) - 2}.bias"]
            bias[1 + tensors.random.permutation(classes - 1)[contenders:]] -= 100
        _save_torch(
            folder / f"fold_{fold}" / "checkpoint_final.pth",
            "network_weights",
            tensors,
            trainer_name=trainer,
            init_args={"configuration": "3d_fullres", "plans": plans, "device": _torch_device()},
            logging={"mean_fg_dice": [np.float32(0.5)], "lrs": [np.float64(0.01)]},
            inference_allowed_mirroring_axes=mirror,
        )
    return folder


def _torch_device():
    import torch

    return torch.device("cuda")


def _old_network(widths, kernels, strides, residual):
    return {
        "UNet_class_name": "PlainConvUNet",
        "UNet_base_num_features": widths[0],
        "unet_max_num_features": widths[-1],
        "n_conv_per_stage_encoder": [2] * len(widths),
        "n_conv_per_stage_decoder": [2] * (len(widths) - 1),
        "num_pool_per_axis": (np.array(strides) > 1).sum(axis=0).tolist(),
        "pool_op_kernel_sizes": strides,
        "conv_kernel_sizes": kernels,
    }


def _new_network(widths, kernels, strides, residual):
    arguments = {
        "n_stages": len(widths),
        "features_per_stage": widths,
        "conv_op": f"torch.nn.modules.conv.Conv{len(kernels[0])}d",
        "kernel_sizes": kernels,
        "strides": strides,
        "n_blocks_per_stage" if residual else "n_conv_per_stage": [2] * len(widths),
        "n_conv_per_stage_decoder": [2] * (len(widths) - 1),
        "conv_bias": True,
        "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{len(kernels[0])}d",
        "norm_op_kwargs": {"eps": 1e-5, "affine": True},
        "dropout_op": None,
        "dropout_op_kwargs": None,
        "nonlin": "torch.nn.LeakyReLU",
        "nonlin_kwargs": {"inplace": True},
    }
    architecture = {
        "network_class_name": RESIDUAL if residual else PLAIN,
        "arch_kwargs": arguments,
        "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
    }
    return {"architecture": architecture}


def totalseg_weights(folder, model, **network):
    """TotalSegmentator's weights folder, with the data sets that one of our configs names."""
    from voxwarp.configs import load_config

    table = load_config(model).tables["segment"]
    spacing = table["before"][1]["spacing"]
    for seed, part in enumerate(table["network"]):
        nnunet_folder(
            folder / part["file"] / part["folder"],
            labels=len(part.get("classes") or [0, *table["labels"]]),
            schemes=("CTNormalization" if table["modality"] == "ct" else "ZScoreNormalization",),
            spacing=(spacing,) * 3,
            old_plans=table["modality"] == "ct",
            trainer=part["folder"].partition("__")[0],
            mirror=(0, 1, 2),  # which TotalSegmentator leaves unused
            reader="NibabelIOWithReorient",
            seed=10 + seed,
            contenders={"totalseg": 2, "totalseg-fast": 8}.get(model),
            **network,
        )
    return folder


def synthstrip_file(path, first=2, most=4):
    t, channels, skips = Tensors(3), 1, []

    def pair(name, width, channels):
        t.conv(f"{name}.0.conv", width, channels, (3, 3, 3))
        t.conv(f"{name}.1.conv", width, width, (3, 3, 3))
        return width

    widths = [min(first * 2**level, most) for level in range(7)]
    for level in range(6):
        skips.append(channels := pair(f"encoder.{level}", widths[level], channels))
    for level in range(6):
        channels = pair(f"decoder.{level}", widths[6 - level], channels) + skips.pop()
    t.conv("remaining.2.conv", 1, pair("remaining", first, channels), (3, 3, 3))
    # One channel carries the image to the end, so that bright voxels lie inside the "brain".
    for name, source in (
        ("encoder.0.0", 0),
        ("encoder.0.1", 0),
        ("remaining.0", channels - first),
        ("remaining.1", 0),
    ):
        t[f"{name}.conv.weight"][0] *= 0.1
        t[f"{name}.conv.weight"][0, source] += 1 / 27
        t[f"{name}.conv.bias"][0] = 0
    t["remaining.2.conv.weight"][0, 0] -= 20 / 27
    t["remaining.2.conv.bias"][0] = 11
    _save_torch(path, "model_state_dict", t)
    return path


def synthseg_file(path, first=4, classes=32):
    import h5py

    t, channels = Tensors(4), 1
    for level in range(9):
        width = first * 2 ** min(level, 8 - level)
        arm, norm = ("down", level) if level < 5 else ("up", level - 5)
        for index in range(2):
            inputs = channels + width * (arm == "up") if index == 0 else width
            t.conv(f"unet_conv_{arm}arm_{level}_{index}", width, inputs, (3, 3, 3))
        t.norm(f"unet_bn_{arm}_{norm}", channels := width, running=True)
    t.conv("unet_likelihood", classes, first, (1, 1, 1))
    t["unet_likelihood.weight"] *= 12
    if classes == 33:
        t["unet_likelihood.bias"][16] += 8  # CSF, which only 2.0 has
    layers = dict.fromkeys(name.partition(".")[0] for name in t)
    with h5py.File(path, "w") as file:
        file.attrs.update(layer_names=[n.encode() for n in layers], keras_version="2.3.1")
        for layer in layers:
            keys = {"weight": "kernel", "bias": "bias"}
            if "_bn_" in layer:
                keys = {"weight": "gamma", "bias": "beta"}
                keys |= {"running_mean": "moving_mean", "running_var": "moving_variance"}
            group = file.create_group(layer)
            group.attrs["weight_names"] = [f"{layer}/{key}:0".encode() for key in keys.values()]
            for ours, theirs in keys.items():
                array = t[f"{layer}.{ours}"]
                group[f"{layer}/{theirs}:0"] = (
                    array.transpose(2, 3, 4, 1, 0) if array.ndim > 1 else array
                )
    return path


def small_module(classes=4, rank=3):
    """A torch U-Net with nearest upsampling."""
    import torch
    from torch import nn

    conv = getattr(nn, f"Conv{rank}d")

    class SmallUNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.top, self.low = conv(1, 6, 3, padding=1), conv(6, 8, 3, 2, 1)
            self.up, self.head = conv(14, 6, 3, padding=1), conv(6, classes, 1)

        def forward(self, x):
            top = nn.functional.instance_norm(self.top(x)).relu()
            low = nn.functional.interpolate(self.low(top).relu(), scale_factor=2.0)
            return self.head(nn.functional.instance_norm(self.up(torch.cat([top, low], 1))))

    module, t = SmallUNet().eval(), Tensors(5)
    for name, layer in module.named_children():
        t.conv(name, layer.out_channels, layer.in_channels, layer.kernel_size)
    module.load_state_dict({name: torch.from_numpy(array) for name, array in t.items()})
    return module
