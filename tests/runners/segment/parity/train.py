"""Has nnunetv2 train tiny models on made-up scans, and records its answers. Takes two minutes.

    pip install nnunetv2==2.8.1
    python -m tests.runners.segment.parity.train

trained/ then holds the files that inference needs, byte for byte as nnunetv2 wrote them.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import torch

from ..phantoms import image, saved, voxels
from . import cases
from .record import keep, nnunet_predict

KEPT = ("*/plans.json", "*/dataset.json", "*/fold_all/checkpoint_final.pth", "*/postprocessing.pkl")


def write_data_set(folder):
    for seed in range(5):
        scan, labels = cases.organs(seed)
        saved(folder / f"imagesTr/case{seed}_0000.nii.gz", scan)
        saved(folder / f"labelsTr/case{seed}.nii.gz", image(labels, scan.header.get_zooms()))
    description = {"channel_names": {"0": "T1"}, "numTraining": 5, "file_ending": ".nii.gz"}
    description["labels"] = {"background": 0, "organ": 1, "core": 2}
    (folder / "dataset.json").write_text(json.dumps(description))


def shrink(plans):
    """Narrow the planned networks, and add the cascade that the planner makes for large scans."""
    planned = plans["configurations"]
    for configuration in planned.values():
        arguments = configuration["architecture"]["arch_kwargs"]
        arguments["features_per_stage"] = [4, *[8] * (arguments["n_stages"] - 1)]
    planned["2d"] |= {"batch_size": 8, "patch_size": [32, 32]}
    planned["3d_fullres"] |= {"batch_size": 2, "patch_size": [16, 24, 24]}
    planned["3d_lowres"] = {
        "inherits_from": "3d_fullres",
        "data_identifier": "nnUNetPlans_3d_lowres",
        "spacing": [1.45 * size for size in planned["3d_fullres"]["spacing"]],
        "next_stage": "3d_cascade_fullres",
    }
    planned["3d_cascade_fullres"] = {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"}
    return plans


def main(scratch):
    os.environ.update({f"nnUNet_{n}": str(scratch / n) for n in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_n_proc_DA="1", nnUNet_compile="f", nnUNet_def_n_proc="1")
    os.environ.update(nnUNet_wandb_enabled="0")
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.postprocessing import remove_connected_components as postprocessing
    from nnunetv2.run.run_training import get_trainer_from_args

    name = cases.TRAINED.name
    write_data_set(scratch / "raw" / name)
    planning.extract_fingerprints([901], num_processes=1)
    planning.plan_experiments([901])
    plans = scratch / "preprocessed" / name / "nnUNetPlans.json"
    plans.write_text(json.dumps(shrink(json.loads(plans.read_text()))))
    planning.preprocess([901], "nnUNetPlans", ("2d", "3d_fullres", "3d_lowres"), [1, 1, 1])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    files, earlier = [str(saved(scratch / "new_0000.nii.gz", cases.unseen_organs()))], None
    for configuration in cases.CONFIGURATIONS:
        trainer = get_trainer_from_args("901", configuration, "all", device=torch.device("cpu"))
        trainer.num_epochs, trainer.initial_lr = 3, 0.03
        trainer.num_iterations_per_epoch, trainer.num_val_iterations_per_epoch = 50, 1
        trainer.run_training()
        trainer.perform_actual_validation()
        folder = Path(trainer.output_folder_base)
        steps = postprocessing.determine_postprocessing(
            str(folder / "fold_all/validation"), str(scratch / "raw" / name / "labelsTr"),
            str(plans), str(folder / "dataset.json"), 1,
        )  # fmt: skip
        shutil.move(folder / "fold_all/validation/postprocessing.pkl", folder)
        out = nnunet_predict(folder, files, scratch / configuration, earlier, folds=["all"])
        cleaned = postprocessing.apply_postprocessing(voxels(out), *steps)
        keep(f"trained-{configuration}", voxels(out), postprocessed=cleaned)
        earlier = out.parent if configuration == "3d_lowres" else None
    for file in (file for pattern in KEPT for file in (scratch / "results" / name).glob(pattern)):
        target = cases.TRAINED / file.relative_to(scratch / "results" / name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
