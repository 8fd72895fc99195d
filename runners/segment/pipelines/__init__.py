"""Pipelines label scans. One runs a config's steps and networks, and one the brain model."""

from __future__ import annotations

from ...._common.progress import Monitor
from ..inference.sessions import Sessions
from ..options import SegmentOptions
from ..recipes import load_recipe
from .networks import NetworkPipeline
from .protocol import Pipeline


def open_pipeline(options: SegmentOptions, sessions: Sessions, monitor: Monitor) -> Pipeline:
    """Fetch and build the model that `options` name."""
    recipe = load_recipe(options, sessions.open, monitor)
    if recipe.spec.pipeline == "brain":
        from .brain.pipeline import BrainPipeline  # SciPy is slow to import

        return BrainPipeline(recipe)
    return NetworkPipeline(recipe, open_pipeline)
