"""Makes a bare checkout ready, and for a rehearsal makes a full environment bare."""

import fcntl
import importlib
import platform
import re
import shlex
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/gpu/kernels"
PACKAGES = ["numpy", "scipy", "cupy-cuda13x", "torch", "onnx", "onnx-ir", "onnxruntime-gpu"]
PACKAGES += ["onnxruntime", "pytest", "opencv-python-headless", "nanobind", "scikit-build-core"]


def _is_built():
    try:
        from voxwarp.ops.backends.cpu import native

        return bool(native.kernels())
    except Exception:
        return False


def start_build():
    """Builds the CPU kernels in the background, unless they are there already."""
    if _is_built():
        return
    BUILD.mkdir(parents=True, exist_ok=True)
    flags = Path("/proc/cpuinfo").read_text().split()
    sets = ["baseline"]
    if platform.machine() == "x86_64":
        sets += ["avx512"] if "avx512vl" in flags else ["avx2"] * ("avx2" in flags)
    configure = ["cmake", "-S", str(ROOT), "-B", str(BUILD), "-DCMAKE_BUILD_TYPE=Release"]
    configure.append(f"-DPython_EXECUTABLE={sys.executable}")
    build = ["cmake", "--build", str(BUILD), "-j12", "--target", *(f"_kernels_{s}" for s in sets)]
    with (BUILD / "log").open("w") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # The build inherits the lock, and holds it until it ends.
        command = f"{shlex.join(configure)} && {shlex.join(build)}"
        subprocess.Popen(command, shell=True, stdout=log, stderr=log)


def wait_for_build():
    from voxwarp.ops.backends import cpu

    if not _is_built():
        with (BUILD / "log").open() as log:
            fcntl.flock(log, fcntl.LOCK_SH)
            cpu.__path__.append(str(BUILD))
            importlib.invalidate_caches()
            if not _is_built():
                raise RuntimeError(f"the CPU kernels did not build: {log.read()[-1500:]}")


def _normal(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def hide_other_packages():
    """From now on only `PACKAGES` and what they require can be imported."""
    allowed, pending = {"voxwarp"}, list(PACKAGES)
    while pending:
        if (name := _normal(pending.pop())) not in allowed:
            allowed.add(name)
            try:
                required = metadata.requires(name) or ()
            except metadata.PackageNotFoundError:
                continue
            pending += [re.match(r"[\w.-]+", line)[0] for line in required if "extra" not in line]
    own = {"benchmarks", "tests", *sys.stdlib_module_names, *sys.modules}
    for module, packages in metadata.packages_distributions().items():
        if module not in own and not allowed & set(map(_normal, packages)):
            sys.modules[module] = None
