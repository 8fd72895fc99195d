import collections
import datetime
import json
import os
import pickle
import random
import re
import warnings

import numpy as np
import pytest
import torch

from tests.models.training_state import training_state
from voxwarp._common.errors import InputError, ModelError
from voxwarp.models.checkpoint import read_checkpoint, read_pickle
from voxwarp.models.graph import Weights


def tensors():
    base = torch.arange(60.0).reshape(3, 4, 5) / 7
    kinds = (torch.half, torch.bfloat16, torch.double, torch.long, torch.uint8, torch.bool)
    return {
        "view": base[1:, ::2].permute(2, 0, 1),
        "expanded": base[0, 0].expand(3, 5),
        "scalar": base[1, 1, 1],
        "empty": base[:0],
        "parameter": torch.nn.Parameter(base),
        **{str(kind): base.to(kind) for kind in kinds},
    }


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    for name, tensor in theirs.items():
        tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
        np.testing.assert_array_equal(ours[name], tensor.detach().numpy(), strict=True)


@pytest.mark.parametrize("zipped", [True, False])
def test_equals_torch(tmp_path, zipped):
    extras = {"epoch": 3, "best": np.float64(0.5), "axes": (0, 1), "plan": {"a": [None, b"\xff"]}}
    saved = {"weights": tensors(), "bn": torch.nn.BatchNorm1d(2).state_dict(), **extras}
    torch.save(saved, tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    read = read_checkpoint(tmp_path / "w.pt")
    assert_same(read.pop("weights"), saved["weights"])
    assert_same(read.pop("bn"), saved["bn"])
    assert read == extras


def test_torchscript_gives_its_state_dict(tmp_path):
    net = torch.nn.Sequential(torch.nn.Conv1d(1, 2, 3), torch.nn.BatchNorm1d(2))
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(net).save(tmp_path / "w.pt")
    assert_same(read_checkpoint(tmp_path / "w.pt"), net.state_dict())


def test_safetensors(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]}}).encode()
    data = len(header).to_bytes(8, "little") + header + np.float32([1, 2]).tobytes()
    (tmp_path / "w").write_bytes(data)
    assert read_checkpoint(tmp_path / "w")["w"].tolist() == [[1], [2]]


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_arrays(tmp_path, protocol):
    block = np.arange(6).reshape(2, 3)
    arrays = [block.astype(">f4"), block.T, block > 2, np.zeros((0, 2)), np.float32(2)]
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": arrays}, protocol))
    for ours, theirs in zip(read_pickle(tmp_path / "a.pkl")["a"], arrays, strict=True):
        assert ours.dtype.str[1:] == theirs.dtype.str[1:]
        np.testing.assert_array_equal(ours, theirs)


def test_code_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": Payload()}, tmp_path / "w.pt")
    weights = Weights(read_checkpoint(tmp_path / "w.pt"), "w.pt")
    weights.check_all_used()
    with pytest.raises(ModelError, match=r"w\.pt: 'w' is no plain tensor.*mkdir"):
        weights.take("w")
    for value in (Payload(), np.array([{}], object)):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(value))
        with pytest.raises(InputError, match="refused"):
            read_pickle(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


class Settings(dict):
    """As EasyDict and Lightning's AttributeDict."""


@pytest.mark.parametrize(("zipped", "protocol"), [(True, 2), (True, 5), (False, 2)])
def test_other_objects_leave_the_tensors_readable(tmp_path, zipped, protocol):
    net = torch.nn.Linear(2, 3)
    optimizer = torch.optim.SGD(net.parameters(), momentum=0.9)
    net(torch.ones(2)).sum().backward()
    optimizer.step()
    loop = []
    loop.append(loop)
    others = [
        training_state(net.parameters()),
        [net, optimizer, optimizer.state, torch.optim.lr_scheduler.StepLR(optimizer, 1)],
        [collections.defaultdict(list, a=[1]), collections.deque([1, 2]), {frozenset([1]): 2}],
        [tmp_path, datetime.datetime(2020, 1, 1), range(3), re.compile("a"), len, loop],
        [np.array([{}], object), np.datetime64("2020"), np.random.default_rng(0)],
        [torch.float16, torch.ones(2, dtype=torch.complex64), torch.eye(2).to_sparse()],
        [torch.ones(3).to(torch.float8_e4m3fn)],
    ]
    saved = Settings(before=others, weights=tensors(), after=others)
    path = tmp_path / "w.pt"
    torch.save(saved, path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    read = read_checkpoint(path)
    assert_same(read["weights"], saved["weights"])
    assert read["after"][0]["scheduler"]["milestones"].name == "collections.Counter"


@pytest.mark.parametrize("zipped", [True, False])
def test_a_whole_module_is_named(tmp_path, zipped):
    torch.save(torch.nn.Linear(2, 3), tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ModelError, match=r"w\.pt: holds .*Linear.*save its state_dict"):
        read_checkpoint(tmp_path / "w.pt")


def test_a_tensor_cannot_reach_past_its_data(tmp_path):
    torch.save(torch.zeros(77)[:76], tmp_path / "w.pt", _use_new_zipfile_serialization=False)
    data = (tmp_path / "w.pt").read_bytes()
    assert data.count(b"KL\x85") == 1  # the shape (76,)
    (tmp_path / "w.pt").write_bytes(data.replace(b"KL\x85", b"KN\x85"))
    with pytest.raises(ModelError, match="damaged"):
        read_checkpoint(tmp_path / "w.pt")


@pytest.mark.parametrize(
    "data",
    [
        b"})" + b"\x85" * 200_000 + b"Ns.",  # a key that overflows the stack when hashed
        b"})" + b"2\x86" * 200 + b"Ns.",  # a key of 2**200 parts
        b"]2a.",  # a list that holds itself
        b"\x96" + (1 << 40).to_bytes(8, "little"),
    ],
    ids=["deep", "wide", "cycle", "huge"],
)
def test_runaway_structures_are_refused(tmp_path, data):
    (tmp_path / "a.pkl").write_bytes(data)
    with pytest.raises(InputError):
        read_pickle(tmp_path / "a.pkl")


@pytest.mark.parametrize("zipped", [True, False])
def test_damage_gives_a_result_or_our_error(tmp_path, zipped):
    path, rng = tmp_path / "w.pt", random.Random(0)
    torch.save(tensors(), path, _use_new_zipfile_serialization=zipped)
    good = path.read_bytes()
    for length in range(0, len(good) - 30, 41):
        path.write_bytes(good[:length])
        with pytest.raises(ModelError, match=r"w\.pt"):
            read_checkpoint(path)
    refused = 0
    for _ in range(300):
        data = bytearray(good)
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        try:
            read_checkpoint(path)
        except ModelError:
            refused += 1
    assert refused > 30
