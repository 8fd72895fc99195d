import os
import time

import pytest

from tests.ops.test_session import mixed
from voxwarp.ops import Session, VoxwarpError
from voxwarp.ops.core import system


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, [1.5]),
        ({"cpu.max": "400000 100000"}, [4]),
        ({"cpu/c/cpu.cfs_quota_us": "50000", "cpu/c/cpu.cfs_period_us": "100000"}, [0.5]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_quotas_of_both_kinds_of_control_group(tmp_path, files, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files["proc/self/cgroup"] = "3:memory:/m\n2:cpu,cpuacct:/c\n0::/a/b\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(system._quotas(tmp_path)) == cores


def test_threads_follow_quota_affinity_and_the_environment(monkeypatch):
    monkeypatch.delenv("VOXWARP_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(9000, 9008), raising=False)
    monkeypatch.setattr(system, "_quotas", lambda root: [])
    assert system.cpu_threads() == 8
    monkeypatch.setattr(system, "_quotas", lambda root: [64, 2.5])
    assert system.cpu_threads() == 3
    monkeypatch.setenv("VOXWARP_THREADS", "5")
    assert system.cpu_threads() == 5
    monkeypatch.setenv("VOXWARP_THREADS", "many")
    with pytest.raises(VoxwarpError, match="VOXWARP_THREADS"):
        system.cpu_threads()


def test_no_thread_spins_after_a_run():
    g, model, _ = mixed()
    session = Session(model, threads=4)
    session.run(g.feeds)
    time.sleep(0.3)  # For the threads of whatever ran before.
    session.run(g.feeds)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.02
