"""Graph passes. Each leaves the model's results the same, up to rounding."""

from __future__ import annotations

from ..graph.editor import Editor
from . import diffusion, epilogues, norms, sampling, transposes, upsampling, weights, worth
from .channels_last import to_channels_last
from .folding import fold
from .retarget import retarget
from .rule import Report, apply

__all__ = ["Report", "fold", "optimize", "prepare"]


def prepare(editor: Editor, report: Report) -> None:
    """Apply only the passes that a graph needs before a device can lower it."""
    fold(editor, report)
    retarget(editor)


def optimize(editor: Editor) -> Report:
    """Apply all the passes that `editor.target` allows."""
    report = Report()
    prepare(editor, report)
    if editor.target.fast_runtime_layout and worth.suits_the_runtime(editor):
        report.refuse("converted to channels-last", next(iter(editor.graph)), worth.REASON)
        apply(
            editor, [sampling.TakeGridSample(), sampling.FuseAffineGrid(), *diffusion.RULES], report
        )
        return report
    apply(editor, [*weights.RULES, upsampling.PointwiseFirst(), *transposes.RULES], report)
    if not editor.target.conv_upsamples:
        apply(editor, [upsampling.ToTransposedConv()], report)
    if not editor.target.own_operators:
        return report
    apply(editor, [*sampling.RULES, *norms.RULES, *diffusion.RULES], report)
    # Activations first: SiLU's product would pass for SPADE's.
    endings = epilogues.RULES if editor.target.conv_activates else [epilogues.ActivateNorm()]
    apply(editor, [*endings, *norms.SPADE_RULES], report)
    to_channels_last(editor, report)
    apply(editor, endings, report)
    return report
