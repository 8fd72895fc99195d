"""What the machine has, and how the CPU kernels scale over its cores."""

import time

import onnx_ir
import torch

from voxwarp.ops import Session
from voxwarp.ops.backends.cpu import native
from voxwarp.ops.backends.cuda import driver
from voxwarp.ops.core.runtime import onnxruntime
from voxwarp.ops.core.system import cpu_threads

from . import models, setting_up


def machine(bench):
    gpu, card = bench.gpu, driver.cards()[0]
    bench.say(card.name, capability=card.capability, cuda=card.driver, GB=gpu.memory()[1] / 1e9)
    libraries = [torch, onnxruntime(), onnx_ir, *[gpu.cupy] * (not bench.rehearsal)]
    bench.say("versions", **{library.__name__: library.__version__ for library in libraries})
    if cause := bench.lacks_provider:
        bench.say(f"torch runs the segments between our kernels, with one copy more each: {cause}")


def cores(bench):
    setting_up.wait_for_build()
    ((path, feeds, _),) = models.unet(bench)
    most, times = min(cpu_threads(), 2) if bench.rehearsal else cpu_threads(), {}
    for threads in sorted({most, *(2**k for k in range(most.bit_length()))}):
        session, runs = Session(path, threads=threads), []
        for _ in range(3):
            start = time.perf_counter()
            session.run(feeds)
            runs.append(time.perf_counter() - start)
        times[threads] = min(runs)
        what = f"U-Net on {threads} threads of {native.instruction_set()}"
        bench.say(what, ms=1000 * min(runs), of_one_thread=times[1] / min(runs))
