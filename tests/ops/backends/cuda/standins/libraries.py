"""Stand-in CUDA libraries, on which the real onnxruntime-gpu wheel makes its real calls."""

import mmap
import re
import subprocess
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
RUNTIME = "libcudart.so.13"
WRITTEN_OUT = {RUNTIME: "runtime.cpp", "libcuda.so.1": "driver.c", "libcudnn.so.9": "cudnn.c"}


def _installed(package, name):
    return next(Path(file.locate()) for file in metadata.files(package) if file.name == name)


def build(folder):
    """Write the libraries into `folder`. Their symbols come from what ORT's provider imports."""
    provider = _installed("onnxruntime-gpu", "libonnxruntime_providers_cuda.so")
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", provider], text=True)
    symbols = {RUNTIME: []}
    for name, library in re.findall(r" (_*cu\w+)(?:@(\S+))?$", listing, re.MULTILINE):
        symbols.setdefault(library or "libcuda.so.1", []).append(name)
    symbols.setdefault("libcurand.so.10", [])
    with provider.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        loaded_late = set(re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", data))
    symbols["libcudnn.so.9"] = [name.decode() for name in loaded_late]
    headers = _installed("nvidia-cuda-runtime", "driver_types.h").parent
    for library, names in symbols.items():
        # Weak, so that a function that is written out wins.
        stubs = "".join(
            f'__attribute__((weak)) int {name}() {{ return standin_note("{name}"); }}\n'
            for name in names
        )
        (folder / "stubs.c").write_text(f"int standin_note(const char*);\n{stubs}")
        (folder / "version").write_text(f"{library} {{ global: *; }};")
        extra = [HERE / WRITTEN_OUT[library]] if library in WRITTEN_OUT else []
        extra.append("-lstdc++" if library == RUNTIME else f"./{RUNTIME}")
        command = ["gcc", "-shared", "-fPIC", f"-I{HERE}", f"-I{headers}", "stubs.c", *extra]
        options = [f"-Wl,-soname,{library},--version-script=version", "-o", library]
        subprocess.run([*command, *options], cwd=folder, check=True)
