"""Pins what users' code and scripts depend on. After a change made on purpose, run

python -m tests.test_public > tests/public.txt
"""

import dataclasses
import inspect
from pathlib import Path

import pytest
import typer

from voxwarp import ops, runners
from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.runners import animate, segment
from voxwarp.runners.animate.options import Controls, Options
from voxwarp.runners.cli.app import application


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def python_names():
    packages = (ops, runners, animate, segment)
    public = {name: getattr(package, name) for package in packages for name in package.__all__}
    for package in packages[:2]:
        yield f"{package.__name__}: {' '.join(sorted(package.__all__))}"
    for name, thing in sorted((public | {"fetch": fetch, "load_config": load_config}).items()):
        if dataclasses.is_dataclass(thing):
            yield f"{name}: {' '.join(field.name for field in dataclasses.fields(thing))}"
        elif inspect.isfunction(thing) or name in ("Animator", "Segmenter", "Session"):
            yield name + signature(thing)
        for key, member in sorted(vars(thing).items()) if inspect.isclass(thing) else ():
            if not key.startswith("_"):
                yield f"{name}.{key}{signature(member) if inspect.isfunction(member) else ''}"
    yield f"Animator options: {' '.join(field.name for field in dataclasses.fields(Options))}"
    yield f"Animator controls: {' '.join(field.name for field in dataclasses.fields(Controls))}"


def flags(command, name):
    for parameter in command.params:
        yield f"{name} {' '.join([*parameter.opts, *parameter.secondary_opts])}"
    for child, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from flags(subcommand, f"{name} {child}")


def routes():
    from voxwarp.runners.studio.routes import api, create_app

    for route in api.routes:
        yield f"studio {' '.join(getattr(route, 'methods', ['SOCKET']))} {route.path}"
    for name, schema in create_app(None, None).openapi()["components"]["schemas"].items():
        yield f"studio {name}: {' '.join(schema['properties'])}"


def surface():
    return [*python_names(), *flags(typer.main.get_command(application()), "voxwarp")]


def pinned(*, of_studio):
    lines = Path(__file__).with_name("public.txt").read_text().splitlines()
    return [line for line in lines if line.startswith("studio ") == of_studio]


def test_the_public_surface_is_as_pinned():
    assert surface() == pinned(of_studio=False)


def test_the_studios_routes_are_as_pinned():
    pytest.importorskip("fastapi")
    assert list(routes()) == pinned(of_studio=True)


if __name__ == "__main__":
    print(*surface(), *routes(), sep="\n")
