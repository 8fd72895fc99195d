"""Shows, without a GPU, that the `cuda` extra's libraries are found and load on Windows."""

import contextlib
import ctypes
import io
from pathlib import Path

from voxwarp.ops.backends.cuda import gpu, sources
from voxwarp.ops.core.runtime import onnxruntime


def main() -> None:
    ort = onnxruntime()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
    assert "Failed" not in printed.getvalue(), printed.getvalue()
    folder = Path(ort.__file__).with_name("capi")
    ctypes.CDLL(str(folder / "onnxruntime_providers_shared.dll"))
    print("cuDNN", ctypes.CDLL("cudnn64_9.dll", winmode=0).cudnnGetVersion())

    gpu.import_cupy()
    from cupy.cuda import nvrtc

    for file in sorted({file for file, _ in sources.VARIANTS.values()}):
        program = nvrtc.createProgram(sources.source(file), file, (), ())
        nvrtc.addNameExpression(program, sources.expressions(file)[0])
        nvrtc.compileProgram(program, [*sources.OPTIONS, "-arch=sm_89"])
        print(file, "compiles to", len(nvrtc.getCUBIN(program)), "bytes")


if __name__ == "__main__":
    main()
