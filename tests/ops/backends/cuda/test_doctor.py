import json

import pytest

from voxwarp.ops.backends.cuda import driver, sampling
from voxwarp.runners.cli import gpu_check, main


@pytest.fixture
def doctor(capsys, monkeypatch):
    monkeypatch.setattr(gpu_check, "_SIDE", 8)
    return lambda: (main(["doctor", "--gpu", "--json"]), json.loads(capsys.readouterr().out))


def test_a_sound_gpu_passes(gpu, doctor):
    status, report = doctor()
    assert (status, report["problems"]) == (0, [])
    assert "from the CPU's" in report["gpu U-Net in fp16"] and "GB free" in report["gpu"]["memory"]


def test_a_wrong_kernel_is_named_and_the_other_checks_go_on(host_gpu, doctor, monkeypatch):
    monkeypatch.setattr(sampling, "_PADDINGS", ("border", "zeros"))
    status, report = doctor()
    assert (status, report["problems"]) == (1, ["the GPU fails the check 'grid_sample'"])


def test_without_a_gpu_it_says_why(host_gpu, doctor, monkeypatch):
    def cards():
        raise driver.NoGpu("no NVIDIA driver is installed")

    monkeypatch.setattr(driver, "cards", cards)
    status, report = doctor()
    assert status == 1 and "no NVIDIA driver" in report["problems"][0]
