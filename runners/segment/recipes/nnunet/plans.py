"""Reads nnU-Net's `plans.json` and `dataset.json`, in the old layout and in the new."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ....._common.errors import ModelError
from ....._common.files import read_table
from .....models.unets.nnunet_layout import Architecture
from ...geometry.fields import Ramp
from ...steps.geometry import SIZE, Crop, Orient, Transpose
from ...steps.protocol import BeforeStep
from .steps import Method, Preprocess

_READERS = {
    "SimpleITKIO": None,
    "NibabelIO": None,
    "SimpleITKIOWithReorient": "RAS",
    "NibabelIOWithReorient": "RAS",
}
_ORDERS: dict[Any, Any] = {0: "nearest", 1: "linear", 3: "cubic"}
_NORMS = ("InstanceNorm2d", "InstanceNorm3d", "BatchNorm2d", "BatchNorm3d", "None")
_MR_NAMES = ("mr", "t1", "t2", "flair", "adc", "dwi")
_KNOWN_ARGUMENTS = {
    "n_stages", "features_per_stage", "conv_op", "kernel_sizes", "strides", "n_conv_per_stage",
    "n_blocks_per_stage", "n_conv_per_stage_decoder", "conv_bias", "norm_op", "norm_op_kwargs",
    "dropout_op", "dropout_op_kwargs", "nonlin", "nonlin_kwargs", "nonlin_first", "stem_channels",
    "deep_supervision",
}  # fmt: skip


class Plans:
    """One configuration of the plans. A bad entry raises KeyError, TypeError or ValueError."""

    def __init__(self, folder: Path, configuration: str) -> None:
        self._source = folder / "plans.json"
        self._plans, self._dataset = read_table(self._source), read_table(folder / "dataset.json")
        self._chosen = self._inherited(configuration, ())
        self.window = tuple(map(int, self._chosen["patch_size"]))
        self._require(len(self.window) in (2, 3), f"the patch size {list(self.window)}")
        self.previous_stage: str | None = self._chosen.get("previous_stage")
        for holder, key, usual in (
            (self._chosen, "preprocessor_name", "DefaultPreprocessor"),
            (self._plans, "label_manager", "LabelManager"),
        ):
            self._require(holder.get(key, usual) == usual, f"the {key} {holder.get(key)!r}")
        named = self._dataset.get("channel_names") or self._dataset["modality"]
        self.channels = [str(named[key]) for key in sorted(named, key=int)]

    def _require(self, condition: bool, what: str) -> None:
        if not condition:
            raise ModelError(f"{self._source}: voxwarp can't run {what}")

    def _inherited(self, name: str, children: tuple[str, ...]) -> dict[str, Any]:
        if name not in self._plans["configurations"] or name in children:
            raise ModelError(f"{self._source}: has no usable configuration {name!r}")
        own = self._plans["configurations"][name]
        parent = own.get("inherits_from")
        return {**(self._inherited(parent, (*children, name)) if parent else {}), **own}

    @property
    def data(self) -> list[Any]:
        """The JSON data of this configuration and its data set, without other configurations."""
        shared = {key: value for key, value in self._plans.items() if key != "configurations"}
        return [shared, self._chosen, self._dataset]

    @property
    def modality(self) -> str:
        first = self.channels[0].lower()
        return "ct" if first == "ct" else "mr" if first.startswith(_MR_NAMES) else "any"

    @property
    def orientation(self) -> str | None:
        """The axis codes that the training data were turned to, or None if they were not."""
        reader = self._plans["image_reader_writer"]
        self._require(reader in _READERS, f"the image reader {reader!r}")
        return _READERS[reader]

    def _members(self) -> dict[str, set[int]]:
        return {
            name: {int(v) for v in (value if isinstance(value, list) else [value])}
            for name, value in self._dataset["labels"].items()
            if name != "ignore"
        }

    def labels(self) -> tuple[tuple[int, ...], dict[int, str], bool]:
        """Return each channel's label, the labels' names, and whether the channels are regions."""
        members = self._members()
        if all(len(values) == 1 for values in members.values()):
            names = {min(values): name for name, values in members.items()}
            return tuple(range(len(names))), names, False
        regions = [(name, values) for name, values in members.items() if values != {0}]
        classes = tuple(map(int, self._dataset["regions_class_order"]))
        names = {}
        for index, (label, (name, values)) in enumerate(zip(classes, regions, strict=True)):
            later = [other for other, inner in regions[index + 1 :] if inner & values]
            names[label] = f"{name} without {' and '.join(later)}" if later else name
        return classes, names, True

    def steps(self, orientation: str | None) -> list[BeforeStep]:
        z, y, x = (2 - int(axis) for axis in self._plans["transpose_forward"])
        steps: list[BeforeStep] = [Orient(orientation)] if orientation else []
        spacing, methods = tuple(map(float, self._chosen["spacing"])), {}
        if self._chosen["resampling_fn_data"] != "no_resampling_hack":
            kinds = ["data", "probabilities", *["seg"] * bool(self.previous_stage)]
            methods = {kind: self._method(kind) for kind in kinds}
            usable = len(spacing) in (len(self.window), 3) and all(map(SIZE.holds, spacing))
            self._require(usable, f"the spacing {list(spacing)}")
        schemes = tuple(map(self._normalisation, range(len(self.channels))))
        preprocess = Preprocess(schemes, spacing, methods, self._earlier_labels())
        return [*steps, Transpose((z, y, x)), Crop(), preprocess]

    def _earlier_labels(self) -> tuple[int, ...]:
        """Return the labels that a cascade's previous stage gives this one as channels."""
        members = self._members().values() if self.previous_stage else ()
        return tuple(sorted(set[int]().union(*members) - {0}))

    def _normalisation(self, channel: int) -> Ramp | str:
        scheme = self._chosen["normalization_schemes"][channel]
        if scheme == "CTNormalization":
            found = self._plans["foreground_intensity_properties_per_channel"][str(channel)]
            scale = 1 / max(float(found["std"]), 1e-8)
            window = Ramp(1, 0, float(found["percentile_00_5"]), float(found["percentile_99_5"]))
            return window.then(Ramp(scale, -float(found["mean"]) * scale))
        masked = self._chosen["use_mask_for_norm"][channel]
        others: dict[str, Ramp | str] = {
            "ZScoreNormalization": "standardise inside" if masked else "standardise",
            "NoNormalization": Ramp(),
            "RescaleTo01Normalization": "0 to 1",
            "RGBTo01Normalization": Ramp(1 / 255),
        }
        self._require(scheme in others, f"the normalisation {scheme!r}")
        return others[scheme]

    def _method(self, what: str) -> Method:
        function = self._chosen[f"resampling_fn_{what}"]
        given = self._chosen[f"resampling_fn_{what}_kwargs"]
        usual = given.get("separate_z_anisotropy_threshold", 3) == 3
        usual &= bool(given.get("is_seg")) == (what == "seg")
        if function == "resample_torch_fornnunet":
            modes = given.get("mode", "linear"), given.get("aniso_axis_mode", "nearest-exact")
            self._require(usual and modes == ("linear", "nearest-exact"), f"resampling by {given}")
            return Method("linear", "nearest", given.get("force_separate_z"))
        self._require(function == "resample_data_or_seg_to_shape", f"the resampler {function!r}")
        order, coarse = given.get("order", 3), given.get("order_z", 0)
        usual &= order in _ORDERS and coarse in ((0,) if what == "seg" else (0, 1))
        usual &= order != 3 or what != "probabilities"
        self._require(usual, f"resampling of {what} by {given}")
        return Method(_ORDERS[order], _ORDERS[coarse], given.get("force_separate_z", False))

    def architecture(self, classes: int) -> Architecture:
        if "architecture" in self._chosen:
            name = self._chosen["architecture"]["network_class_name"]
            given = self._chosen["architecture"]["arch_kwargs"]
        else:
            name = self._chosen["UNet_class_name"]
            given = {
                "strides": self._chosen["pool_op_kernel_sizes"],
                "norm_op": "InstanceNorm3d",
                "nonlin": "LeakyReLU",
            }
        package, _, kind = name.rpartition(".")
        usual = package.partition(".")[0] in ("", "dynamic_network_architectures")
        known = kind in ("PlainConvUNet", "ResidualEncoderUNet")
        self._require(usual and known, f"the architecture {name!r}")
        for key in given.keys() - _KNOWN_ARGUMENTS:
            plain = given[key] is None or str(given[key]).endswith("BasicBlockD")
            self._require(plain, f"{kind} with {key} = {given[key]!r}")
        norm, activation = (str(given.get(k)).rpartition(".")[2] for k in ("norm_op", "nonlin"))
        self._require(norm in _NORMS, f"the norm {norm!r}")
        self._require(activation in ("LeakyReLU", "ReLU"), f"the activation {activation!r}")
        slope = (given.get("nonlin_kwargs") or {}).get("negative_slope", 0.01)
        strides = [[s] * len(self.window) if isinstance(s, int) else s for s in given["strides"]]
        return Architecture(
            residual=kind == "ResidualEncoderUNet",
            channels=len(self.channels) + len(self._earlier_labels()),
            classes=classes,
            window=self.window,
            strides=tuple(tuple(map(int, stride)) for stride in strides),
            normalised=norm != "None",
            eps=float((given.get("norm_op_kwargs") or {}).get("eps", 1e-5)),
            slope=float(slope) if activation == "LeakyReLU" else 0.0,
            activation_first=bool(given.get("nonlin_first")),
        )
