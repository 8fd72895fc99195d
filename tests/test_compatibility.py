"""Programs and scripts that follow the manual of release 0.2.0 keep working.

The tables hold what that manual shows. Anything may be added to the product, and any name that is
not here may change. To remove one, give the upgrade step in docs/upgrading.md.
"""

import inspect
import pkgutil

import nibabel
import numpy as np
import pytest
import typer

from tests.conftest import ROOT
from voxwarp.runners import Segmenter
from voxwarp.runners.cli.app import application

# Each call's number of positional arguments, with `self`, and its keywords.
CALLS = {
    "runners:Animator": (0, "engine device precision weights animal"),
    "runners:Animator.animate": (4, "fps save_motion progress cancel duration region"),
    "runners:Animator.animate_many": (4, "duration"),
    "runners:Animator.frames": (3, "fps progress cancel duration"),
    "runners:Animator.edit": (2, "pitch yaw roll eyes lips"),
    "runners:Animator.puppet": (2, ""),
    "runners:Animator.stream": (2, ""),
    "runners:Segmenter": (
        1,
        "weights device precision labels folds mirror overlap orientation grid probabilities "
        "max_memory postprocess masks masked",
    ),
    "runners:Segmenter.segment": (2, "series progress cancel"),
    "runners:Segmenter.segment_many": (
        3,
        "series cluster include exclude root bids participant_label progress cancel",
    ),
    "runners:VoxwarpError.__init__": (1, ""),
    "runners:Cancelled.__init__": (1, ""),
    "runners.segment:compare": (2, "progress cancel"),
    "ops:Session": (2, "optimize threads precision cuda_graph"),
    "ops:Session.run": (2, "out"),
    "ops:Session.explain": (2, ""),
    "ops:Session.release": (1, ""),
    "ops:grid_sample": (2, "mode padding_mode align_corners out"),
    "ops:resize_nearest": (2, "out size coordinate_mode nearest_mode"),
    "configs:load_config": (1, ""),
    "models.store:fetch": (2, ""),
}

FLAGS = {
    "animate": """
        -o --output --engine --weights --device --precision --animal --face --driving-face
        --relative --absolute --reference --region --multiplier --smoothing --no-stitching
        --retarget-eyes --retarget-lips --normalize-lips --steady-eyes --no-crop --crop-scale
        --crop-x --crop-y --no-crop-rotation --crop-driving --no-crop-driving --driving-crop-scale
        --driving-crop-x --driving-crop-y --max-size --paste-back --no-paste-back --side-by-side
        --start --duration --audio --format --pitch --yaw --roll --eyes --lips --smile --brows
        --wink --pout --gaze-x --gaze-y --driving --save-motion --json -q --quiet""",
    "segment": """
        -o --output -m --model --weights --device --precision --labels --preview --probabilities
        --masks --masked --grid --max-memory --series --folds --no-mirror --overlap --orientation
        --postprocess --cluster --bids --participant-label --include --exclude --root --json -q
        --quiet""",
    "bench": "--device --shape --runs --json",
    "compare": "--json -q --quiet",
    "doctor": "--json --gpu",
    "models": "--json",
    "models pull": "--to --json -q --quiet",
    "optimize": "-o --output --device --precision --fp16-attention --portable --shape --json",
    "studio": "--port --no-browser",
}

ROUTES = """
    GET /api/studio, POST /api/files, POST /api/samples/{name}, GET /api/files/{id},
    GET /api/files/{id}/picture, GET /api/files/{id}/faces, POST /api/pose, POST /api/animate,
    POST /api/segment, GET /api/jobs, GET /api/jobs/{id}, DELETE /api/jobs/{id}"""

JSON_FIELDS = {
    "AnimateRequest": "source engine options driving",
    "AnimationOptions": """
        face driving_face relative reference region multiplier smoothing stitching retarget_eyes
        retarget_lips normalize_lips steady_eyes crop crop_scale crop_x crop_y crop_rotation
        crop_driving driving_crop_scale driving_crop_x driving_crop_y max_size paste_back
        side_by_side start duration audio format pitch yaw roll eyes lips smile brows wink pout
        gaze_x gaze_y""",
    "ControlInfo": "name help least most default",
    "ErrorLine": "error",
    "FileInfo": "id name bytes",
    "FoundFaces": "width height still boxes largest",
    "JobInfo": "id kind request command inputs state progress messages error files summary",
    "JobMessage": "level text",
    "JobProgress": "stage done total seconds_left",
    "PortraitRequest": "source engine options",
    "SegmentModelInfo": "name title licence state",
    "SegmentRequest": "scan model series format masks masked probabilities",
    "StudioInfo": "version max_upload_bytes engines controls models",
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_still_takes_its_arguments(name):
    positional, keywords = CALLS[name]
    function = pkgutil.resolve_name(f"voxwarp.{name}")
    inspect.signature(function).bind(*range(positional), **dict.fromkeys(keywords.split()))


def test_results_of_segmenting_keep_their_attributes(tmp_path):
    """The manual's own examples, which tests/test_docs.py runs, use those of an animation."""
    voxels = np.zeros((24, 24, 24), np.float32)
    voxels[8:16, 8:16, 8:16] = 100
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(scan := tmp_path / "scan.nii.gz")
    segmenter = Segmenter(ROOT / "tests/runners/segment/stored/bands")
    result, cohort = segmenter.segment(scan), segmenter.segment_many([scan], tmp_path / "out")
    assert {"volumes", "labels", "warnings", "image", "masked", "mask", "save"} <= set(dir(result))
    assert {"volumes", "failed", "outliers", "results"} <= set(dir(cohort))


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_keeps_its_flags(name):
    command = typer.main.get_command(application())
    for word in name.split():
        command = command.commands[word]
    flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    assert set(FLAGS[name].split()) <= flags


def test_the_studio_keeps_its_routes_and_their_fields():
    pytest.importorskip("fastapi")
    from fastapi.openapi.utils import get_openapi

    from voxwarp.runners.studio.routes import api

    described = get_openapi(title="studio", version="0", routes=api.routes)
    for method, path in map(str.split, ROUTES.split(",")):
        assert method.lower() in described["paths"][path]
    for name, fields in JSON_FIELDS.items():
        assert set(fields.split()) <= set(described["components"]["schemas"][name]["properties"])
