"""Records the reference programs' answers to `cases`. The tests need only the recordings.

    pip install nnunetv2==2.8.1 totalsegmentator==2.18.0 monai surfa nipreps-synthstrip
    python -m tests.runners.segment.parity.record [nnunet] [totalseg] [monai] [synthstrip]

SynthSeg is in no package. Its answers come from `preprocess`, `build_model` and `postprocess` of
its repository at 66342c1, under tf-keras, with the U-Net's first width set to 4.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from ..phantoms import saved, voxels
from . import cases, seeded

SPARSE = (slice(2, None, 5),) * 3  # the voxels whose probabilities are kept


def keep(name, labels, **more):
    print(name, np.unique(labels, return_counts=True))
    np.savez_compressed(cases.ANSWERS / f"{name}.npz", labels=labels.astype(np.uint8), **more)


def nnunet_predict(folder, files, out, earlier=None, folds=None):
    """Returns the labels' file, in the folder `out`. `earlier` is a first stage's folder."""
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    predictor = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(str(folder), folds)
    out.mkdir()
    predictor.predict_from_files_sequential([files], str(out), True, True, earlier and str(earlier))
    return next(out.glob("*.nii.gz"))


def nnunet(scratch):
    for name, (arguments, scan) in cases.NNUNET.items():
        folder, earlier = seeded.nnunet_results(scratch / name, **arguments), None
        files = [str(saved(scratch / name / f"c_000{i}.nii.gz", c)) for i, c in enumerate(scan())]
        for lowres in folder.parent.glob("*__3d_lowres"):
            earlier = nnunet_predict(lowres, files, scratch / name / "lowres").parent
        out, more = nnunet_predict(folder, files, scratch / name / "out", earlier), {}
        if "Reorient" not in arguments.get("reader", ""):  # those leave them in RAS
            found = np.load(out.with_name("c.npz"))["probabilities"].T
            more["probabilities"] = found[SPARSE].astype(np.float16)
        keep(f"nnunet-{name}", voxels(out), **more)


def totalseg(scratch):
    settings = {"totalseg_id": "none", "send_usage_stats": False, "prediction_counter": 0}
    (scratch / "config.json").write_text(
        json.dumps(settings | {"statistics_disclaimer_shown": True})
    )
    os.environ.update(
        TOTALSEG_HOME_DIR=str(scratch), TOTALSEG_WEIGHTS_PATH=str(scratch / "weights")
    )
    from totalsegmentator.map_to_binary import class_map
    from totalsegmentator.python_api import totalsegmentator

    for model, scan in cases.TOTALSEG.items():
        seeded.totalseg_weights(scratch / "weights", model)
        task = "total_mr" if model.endswith("mr") else "total"
        fast = model.endswith("fast")
        found = totalsegmentator(scan(), task=task, fast=fast, ml=True, device="cpu", quiet=True)
        keep(model, np.asarray(found.dataobj), names=list(class_map[task].values()))


def monai(scratch):
    from monai import inferers, transforms

    path = saved(scratch / "scan.nii.gz", cases.monai_scan())
    before = transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.Spacing((1.5, 1.5, 2), mode="bilinear"),
            transforms.ScaleIntensityRange(-157, 264, 0, 1, clip=True),
        ]
    )
    for blend in ("gaussian", "constant"):
        x = before(path)
        with torch.no_grad():
            logits = inferers.sliding_window_inference(
                x[None], (24, 16, 48), 1, seeded.small_module(), 0.25, blend
            )[0]
        logits.applied_operations = x.applied_operations
        keep(f"monai-{blend}", before.inverse(logits).argmax(0).numpy())


def monai_slices(scratch):
    from monai import inferers, transforms

    path = saved(scratch / "scan.nii.gz", cases.monai_scan())
    before = transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation("RAS"),
            transforms.Spacing((1.5, 1.5, -1), mode="bilinear"),
            transforms.ScaleIntensityRange(-157, 264, 0, 1, clip=True),
        ]
    )
    x, inferer = before(path), inferers.SliceInferer(2, (24, 16), overlap=0.25, mode="gaussian")
    with torch.no_grad():
        logits = inferer(x[None], seeded.small_module(rank=2))[0]
    logits.applied_operations = x.applied_operations
    keep("monai-slices", before.inverse(logits).argmax(0).numpy())


def monai_metrics(scratch):
    from monai import metrics

    images = cases.label_pair()
    masks = [torch.tensor(np.stack([i.get_fdata() == n for n in (1, 2, 3)]))[None] for i in images]
    spacing = [float(size) for size in images[0].header.get_zooms()]
    distances = metrics.compute_hausdorff_distance(*masks, True, percentile=95, spacing=spacing)
    found = {"dice": metrics.compute_dice(*masks)[0].tolist(), "hd95_mm": distances[0].tolist()}
    (cases.ANSWERS / "monai-metrics.json").write_text(json.dumps(found) + "\n")


def synthstrip(scratch):
    import surfa
    from nipreps.synthstrip.model import StripModel

    network = StripModel(nb_features=2, max_features=4).eval()
    network.load_state_dict(
        torch.load(seeded.synthstrip_file(scratch / "w.pt"))["model_state_dict"]
    )
    for name, scan in cases.SYNTH.items():
        image = surfa.load_volume(str(saved(scratch / "scan.nii.gz", scan())))
        x = image.conform(voxsize=1.0, orientation="LIA", method="nearest", dtype="float32")
        x = x.crop_to_bbox().reshape((192, 192, 192))
        x = (x / x.percentile(99)).clip(0, 1)
        with torch.no_grad():
            distance = network(torch.from_numpy(x.data)[None, None])[0, 0].numpy()
        inside = x.new(distance).resample_like(image, fill=100) < 1
        keep(f"synthstrip-{name}", inside.connected_component_mask(k=1, fill=True).data)


if __name__ == "__main__":
    for program in (nnunet, totalseg, monai, monai_slices, monai_metrics, synthstrip):
        if program.__name__.startswith(tuple(sys.argv[1:] or [""])):
            with tempfile.TemporaryDirectory() as folder:
                program(Path(folder))
