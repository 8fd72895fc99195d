"""The most multiply-adds a second that this machine can do.

python -m benchmarks.peak
"""

import ctypes
import functools
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from voxwarp.ops.backends.cpu.native import kernels
from voxwarp.ops.core.system import cpu_threads

_TURNS = 10_000_000
_LOOP = """
typedef float Vec __attribute__((vector_size(LANES * 4)));
float spin(long turns, float x) {
  Vec sum[SUMS], factor = x - (Vec){}, total = {};
  for (int i = 0; i < SUMS; ++i) sum[i] = factor * (float)i;
  for (; turns > 0; --turns) {
    _Pragma("GCC unroll 32") for (int i = 0; i < SUMS; ++i) sum[i] = sum[i] * factor + factor;
  }
  for (int i = 0; i < SUMS; ++i) total += sum[i];
  return total[0] + total[LANES - 1];
}
"""


@functools.cache
def peak():
    """Of all threads together, in a loop that touches no memory. The best of 20 runs."""
    lanes, sums, threads = kernels().LANES, kernels().REGISTERS - 4, cpu_threads()
    with tempfile.TemporaryDirectory() as folder:
        flags = f"-O2 -march=native -ffp-contract=fast -shared -fPIC -DLANES={lanes} -DSUMS={sums}"
        command = ["cc", *flags.split(), "-xc", "-", "-o", library := Path(folder, "spin.so")]
        subprocess.run(command, input=_LOOP, text=True, check=True)
        spin = ctypes.CDLL(str(library)).spin
    spin.argtypes, times = (ctypes.c_long, ctypes.c_float), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            start = time.perf_counter()
            list(pool.map(spin, [_TURNS] * threads, [0.5] * threads))
            times.append(time.perf_counter() - start)
    return threads * _TURNS * sums * lanes / min(times)


if __name__ == "__main__":
    print(f"{peak() / 1e9:.0f} GMAC/s")
