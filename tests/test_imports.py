"""The layers' rules, read from the source."""

import ast
import subprocess
import sys

import pytest

from tests.conftest import ROOT

MAY_IMPORT = {
    "_common": set(),
    "configs": {"_common"},
    "models": {"_common", "configs"},
    "ops": {"_common"},
    "runners": {"_common", "configs", "models", "ops"},
}
HOMES = {
    **dict.fromkeys(["onnxruntime", "cupy"], "ops/"),
    **dict.fromkeys(["typer", "rich", "print"], "runners/cli/"),
}


def violations(path, source):
    """What is wrong in `source`, were it the file `path` (relative to the repository)."""
    package = ["voxwarp", *path.split("/")[:-1]]
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            names = [".".join(filter(None, [*base, node.module, a.name])) for a in node.names]
        elif isinstance(node, ast.Name) and node.id == "print":
            names = ["print"]
        for name in names:
            top, layer, *_ = [*name.split("."), ""]
            if top == "voxwarp" and layer not in {package[1], *MAY_IMPORT[package[1]]}:
                yield f"{path} imports {name}"
            if not path.startswith(HOMES.get(top, "")):
                yield f"{path} uses {name}"


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_go_one_way(layer):
    files = {path.relative_to(ROOT).as_posix(): path for path in (ROOT / layer).rglob("*.py")}
    assert files
    assert [v for name, p in files.items() for v in violations(name, p.read_bytes())] == []


@pytest.mark.parametrize(
    "source", ["from ..runners import x", "from .. import ops", "import onnxruntime", "print(1)"]
)
def test_the_check_notices_a_violation(source):
    assert list(violations("models/x.py", source))


def test_help_loads_no_heavy_library():
    code = "import sys, voxwarp.runners.cli as c; c.main(['--help']); print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "segment" in output.stdout
    assert not {"numpy", "onnx", "onnxruntime", "cv2", "av", "rich"} & set(output.stdout.split())
