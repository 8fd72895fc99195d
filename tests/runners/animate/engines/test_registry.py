"""An engine is its folder and a line in the registry."""

import ast
import sys
import types

import numpy as np
import pytest

from tests.conftest import ROOT
from voxwarp._common.errors import UsageError
from voxwarp.runners import Animator
from voxwarp.runners.animate.engines import registry
from voxwarp.runners.animate.engines.protocol import Engine, Portrait


class Tint(Engine, Portrait):
    """Engine, reader and portrait in one: the picture takes on the driver's change of light."""

    name, title, merit = "tint", "the tint engine", "only tints"
    layout = types.MappingProxyType({"light": ("float32", (1,))})

    def _itself(self, *_, **__):
        return self

    reader = prepare = _itself

    def is_possible(self, name, value):
        return True

    def read(self, view):
        return {"light": np.float32([view.image.mean()])}

    def aim(self, motion, reference, origin):
        return {"light": motion["light"] - reference["light"]}

    def draw(self, target, canvas):
        canvas += target["light"].astype(np.uint8)


def test_a_new_engine_needs_only_its_line(monkeypatch, tmp_path):
    monkeypatch.setitem(registry.ENGINES, "tint", "Tint")
    monkeypatch.setitem(sys.modules, f"{registry.__package__}.tint.engine", sys.modules[__name__])
    source, *driver = (np.full((64, 64, 3), level, np.uint8) for level in (100, 10, 30))
    animator, motion = Animator("tint"), tmp_path / "d.motion"
    result = animator.animate(source, driver, tmp_path / "out.mp4", crop=False, save_motion=motion)
    assert (result.engine, result.frames) == ("tint", 2)
    assert [frame.mean() for frame in animator.frames(source, motion, crop=False)] == [100, 120]
    with pytest.raises(UsageError, match="tint engine can't honour animal; use engine='livep"):
        Animator("tint", animal=True)


@pytest.mark.parametrize("name", registry.ENGINES)
def test_no_code_outside_an_engines_folder_names_it(name):
    home = ROOT / "runners/animate/engines"
    for path in [*(ROOT / "runners/animate").rglob("*.py"), ROOT / "runners/cli/animate.py"]:
        if path.parent != home / name and path != home / "registry.py":
            for node in ast.walk(ast.parse(path.read_bytes())):
                text = getattr(node, "module", None) or getattr(node, "value", None)
                if isinstance(text, str):
                    assert name not in text.split(".") and f"engine {name}" not in text, path
