"""The layers' rules, read from the source."""

import ast
import collections
import functools
import graphlib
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
# From the top down. A module imports only from its own row and from those below it.
LAYERS = {
    "ops": [
        "optimize",
        "__init__ inference_session trial session functional",
        "arrays",
        "backends",
        "execute",
        "compile",
        "passes",
        "graph",
        "operators",
        "core",
    ],
    "runners": ["cli", "studio", "__init__", "animate segment"],
    "runners/studio": [
        "__init__ server",
        "routes loopback",
        "live takes",
        "guard",
        "animation segmentation review",
        "jobs",
        "reports results",
        "files",
        "schemas commands failures",
    ],
    "runners/segment": [
        "bundles",
        "__init__ segmenter comparison pairing",
        "job",
        "cohort",
        "runner",
        "results",
        "pipelines",
        "inference",
        "recipes",
        "steps files",
        "options memory",
        "geometry",
    ],
    "runners/animate": [
        "__init__ animator batch puppet",
        "pipeline",
        "render",
        "driving",
        "call",
        "engines",
        "tracking",
        "media",
        "options geometry images threads",
    ],
}
HOMES = {
    **dict.fromkeys(["onnxruntime", "cupy"], "ops/"),
    **dict.fromkeys(["typer", "rich", "print"], "runners/cli/"),
    **dict.fromkeys(["fastapi", "pydantic", "starlette", "uvicorn"], "runners/studio/"),
}


@functools.cache
def sources():
    """The syntax tree of each module, by its path in the repository."""
    paths = (path for package in MAY_IMPORT for path in (ROOT / package).rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes()) for path in paths}


def used_names(path, tree):
    """The dotted names that a module imports anywhere, also lazily or for types; and `print`."""
    package = ["voxwarp", *path.split("/")[:-1]]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)
        elif isinstance(node, ast.Name) and node.id == "print":
            yield "print"


def imported_modules(path, tree):
    for top, *parts in (name.split(".") for name in used_names(path, tree)):
        stems = ("/".join(parts[:n]) for n in range(len(parts) * (top == "voxwarp"), 0, -1))
        files = (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py"))
        if (module := next(filter(sources().__contains__, files), path)) != path:
            yield module


def depth(path, package):
    name = path.removeprefix(f"{package}/").split("/")[0].removesuffix(".py")
    rows = [index for index, row in enumerate(LAYERS[package]) if name in row.split()]
    assert rows, f"{path} is in none of the layers of {package}"
    return rows[0]


def violations(path, tree):
    own = path.split("/")[0]
    for name in used_names(path, tree):
        top, package, *_ = [*name.split("."), ""]
        if top == "voxwarp" and package not in {own, *MAY_IMPORT[own]}:
            yield f"{path} imports {name}"
        if not path.startswith(HOMES.get(top, "")):
            yield f"{path} uses {name}"
    for package in (package for package in LAYERS if path.startswith(f"{package}/")):
        level = depth(path, package)
        for module in imported_modules(path, tree):
            if module.startswith(f"{package}/") and depth(module, package) < level:
                yield f"{path} imports {module}, which lies above it"


def check_for_cycles(trees):
    imports = {path: set(imported_modules(path, tree)) for path, tree in trees.items()}
    graphlib.TopologicalSorter(imports).prepare()


def test_imports_go_one_way():
    assert {path.split("/")[0] for path in sources()} == MAY_IMPORT.keys()
    assert [v for path, tree in sources().items() for v in violations(path, tree)] == []


def test_no_modules_import_each_other():
    check_for_cycles(sources())


def test_a_class_name_means_one_thing():
    homes = collections.defaultdict(list)
    for path, tree in sources().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_only_the_back_ends_know_a_device_by_name():
    layers = ("ops/compile", "ops/execute", "ops/graph", "ops/passes", "ops/arrays")
    for path in (path for path in sources() if path.startswith(layers)):
        texts = {node.value for node in ast.walk(sources()[path]) if isinstance(node, ast.Constant)}
        assert not texts & {"cpu", "cuda"}, path


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("models/x.py", "from ..runners import x"),
        ("models/x.py", "from .. import ops"),
        ("models/x.py", "import onnxruntime"),
        ("models/x.py", "print(1)"),
        ("ops/core/x.py", "def f():\n from ..graph import editor"),
        ("ops/passes/x.py", "if TYPE_CHECKING:\n from .. import Session"),
    ],
)
def test_the_check_notices_a_violation(path, source):
    assert list(violations(path, ast.parse(source)))


def test_the_check_notices_a_lazy_cycle():
    lazy = ast.parse("def f():\n from .device import Slot")
    with pytest.raises(graphlib.CycleError):
        check_for_cycles(sources() | {"ops/core/program.py": lazy})


def test_help_loads_no_heavy_library():
    code = "import sys, voxwarp.runners.cli as c; c.main(['--help']); print(*sys.modules)"
    output = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "segment" in output.stdout
    assert not {"numpy", "onnx", "onnxruntime", "cv2", "av", "rich"} & set(output.stdout.split())
