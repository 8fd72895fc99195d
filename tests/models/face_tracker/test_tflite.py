import numpy as np
import pytest

from voxwarp._common.errors import ModelError
from voxwarp.configs import load_config
from voxwarp.models import face_tracker
from voxwarp.models.face_tracker.builders import build
from voxwarp.models.store import fetch

NETWORKS = {
    "face-detector": "face_detection_full_range_sparse.tflite",
    "face-mesh": "face_landmark_with_attention.tflite",
    "person-outline": "selfie_segmentation.tflite",
}


@pytest.fixture(scope="module")
def files():
    return fetch(load_config("face-tracker"))


def damage(data, rng):
    """The tables lie at the two ends of a file, and the weights between them."""
    data = bytearray(data)
    if rng.random() < 0.15:
        return data[: rng.integers(len(data) - 1000)]
    for _ in range(rng.integers(1, 40)):
        at = rng.integers(1000) if rng.random() < 0.1 else len(data) - rng.integers(8, 40_000)
        word = rng.choice([0, 1, 255, 2**31 - 1, 2**32 - 1, rng.integers(2**32)])
        data[at & ~3 : (at & ~3) + 4] = int(word).to_bytes(4, "little")
    return data


@pytest.mark.parametrize("name", NETWORKS)
def test_a_damaged_file_is_refused_in_one_line_or_still_builds(files, tmp_path, name):
    rng, path, refused = np.random.default_rng(0), tmp_path / "damaged.tflite", 0
    for _ in range(12):
        path.write_bytes(damage(files[NETWORKS[name]].read_bytes(), rng))
        try:
            build(path, name)
        except ModelError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
            refused += 1
    assert refused >= 6


@pytest.mark.parametrize("content", [b"", b"TFL3", b"\xff" * 64, b"\0" * 64])
def test_other_content_is_refused(tmp_path, content):
    (tmp_path / "x.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=r"x\.tflite: can't be read"):
        build(tmp_path / "x.tflite", "face-mesh")


def test_one_network_is_not_taken_for_another(files):
    with pytest.raises(ModelError, match="face-mesh"):
        build(files[NETWORKS["person-outline"]], "face-mesh")


def test_the_triangles_make_a_disc_with_three_holes(files):
    triangles = face_tracker.read_triangles(files)
    edges = {frozenset((t[i], t[i - 1])) for t in triangles.tolist() for i in range(3)}
    assert len(np.unique(triangles)) - len(edges) + len(triangles) == 1 - 3


@pytest.mark.parametrize(
    "listed", ["", "[]", "[(1, 2)]", "[(0, 1), (1, 999), (999, 0)]", "[(0, 1), (1, 2), (2, 0)]"]
)
def test_a_wrong_list_of_triangles_is_refused(tmp_path, listed):
    (tmp_path / "t.txt").write_text(f"FACEMESH_TESSELATION = frozenset({listed})")
    with pytest.raises(ModelError, match="triangles"):
        face_tracker.read_triangles({"face_mesh_connections.txt": tmp_path / "t.txt"})
