"""Runs a network over sliding windows, finishing labels block by block."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...._common.errors import Unsuitable
from ...._common.system import trim_heap
from ....ops.arrays.placement import to_device
from ....ops.arrays.volume import WeightedMean, resample, weighted_mean
from ..geometry.affines import Box
from ..geometry.fields import Floats
from ..geometry.image import WorkingImage
from ..geometry.orientation import reorientation
from ..geometry.taps import AxisTaps
from .prediction import Prediction
from .windows import BlockExtent, Blocks, WindowSchedule, window_starts, window_weights

_BLOCK_SIDE, _FLAT_BLOCK_SIDE = 64, 512  # the longest, in 3D and in a slice
_COARSE = 0.5  # with this few of the scan's voxels for one of the network's, sums are kept in those
_MAX_WINDOWS = 1_000_000
_SLACK = 1.1  # for what the allocator can't hand out again


class SlidingWindows:
    """Labels an image that is larger than the network's input, one window at a time.

    Each window's scores are weighted and added to the sums of the blocks that it overlaps (see
    `windows.py`). After a block's last window, its sums become mean scores, those become labels
    on the scan's grid, and the sums are freed. `run` may be called again with a larger box, and
    then labels only the blocks that are still missing.
    """

    def __init__(self, prediction: Prediction, image: WorkingImage) -> None:
        config = prediction.network.config
        window = config.window or (*image.shape[:2], 1)  # a 2D network may take whole slices
        self._prediction, self._window = prediction, window
        self._image = image = image.padded(window, repeat_edge=config.pad == "edge")
        sessions, memory = prediction.context.sessions, prediction.context.memory
        weights = memory.zeros(window, np.float32)
        weights[:] = window_weights(window, config)
        self._weights = to_device(weights, sessions.device)
        starts = [window_starts(n, w, config) for n, w in zip(image.shape, window, strict=True)]
        if (count := math.prod(map(len, starts))) > _MAX_WINDOWS:
            raise Unsuitable(f"would need {count:,} windows of {list(window)}; is that size right?")
        # Bodies are long from head to foot. With that axis outermost, memory is flat in it.
        order = reorientation(image.affine, "SAR")[0]
        if (axis := prediction.network.slice_axis) is not None:
            order.sort(key=lambda other: other != axis)
        side = _BLOCK_SIDE if axis is None else _FLAT_BLOCK_SIDE
        voxels = math.prod(len(axis.taps) for axis in image.back) / math.prod(image.shape)
        is_linear = config.back != "probabilities"
        self._is_coarse = voxels <= _COARSE and sessions.shares_memory and is_linear
        self._schedule = WindowSchedule(image.back, starts, window, order, side)
        self._unfinished = np.ones(self._schedule.shape, np.bool_)

    @property
    def window_count(self) -> int:
        return len(self._schedule.windows(self._unfinished))

    def run(self, box: Box) -> Box:
        """Label at least `box` of the image's view, and return the box that is now finished."""
        touched = [
            np.array([s.target.start < part.stop and part.start < s.target.stop for s in axis])
            for axis, part in zip(self._schedule.extents, box, strict=True)
        ]
        blocks = self._unfinished & touched[0][:, None, None] & touched[1][:, None] & touched[2]
        if not blocks.any():
            return box
        passes = self._plan(blocks)
        runs = [self._schedule.windows(part) for part in passes]
        self._prediction.expect(sum(map(len, runs)))
        for part, windows in zip(passes, runs, strict=True):
            self._run_pass(part, windows)
        self._unfinished &= ~blocks
        ends = (np.flatnonzero(axis)[[0, -1]] for axis in touched)
        return tuple(
            slice(axis[first].target.start, axis[last].target.stop)
            for axis, (first, last) in zip(self._schedule.extents, ends, strict=True)
        )

    def _plan(self, blocks: Blocks) -> list[Blocks]:
        """Split the blocks into passes that fit the memory budget, or refuse the scan."""
        prediction, channels = self._prediction, len(self._image.channels)
        memory, shape = prediction.context.memory, (1, channels, *self._window)
        widths = [max(len(s.taps) for s in axis) for axis in self._schedule.extents]
        network = prediction.network_bytes(shape)
        taken = prediction.decision_bytes(int(self._schedule.voxels.max()), math.prod(widths))
        taken += 2 * 4 * math.prod(shape)  # a window's input, and its mirrored copy
        # Coarse sums have at most this many voxels for each one on the network's grid.
        ratios = (max(len(s.taps) / s.size for s in axis) for axis in self._schedule.extents)
        kept = math.prod(ratios) if self._is_coarse else 1
        sum_bytes = math.ceil(4 * (prediction.network.outputs * kept + 1) * _SLACK)
        room = memory.room(network + taken)
        passes, peak = self._schedule.passes(blocks, room, sum_bytes, 4 * channels + 4)
        memory.require(taken + peak, network=network)
        return passes

    def _run_pass(self, blocks: Blocks, windows: list[tuple[int, ...]]) -> None:
        """Add each window to the sums of `blocks`, and label those for which it is the last."""
        prediction, runs = self._prediction, self._prediction.runs_per_input
        results = prediction.scores(self._inputs(blocks, windows), self._image, same_size=True)
        sums: dict[tuple[int, ...], WeightedMean | CoarseMean] = {}
        for window in windows:
            touched = self._touched(window, blocks)
            for scores, order in itertools.islice(results, runs):
                for key, block in touched.items():
                    if key not in sums:
                        sums[key] = self._new_mean(scores, block)
                    in_block, inside = self._overlap(block, window)
                    sums[key].add(in_block, scores[:, *inside], self._weights[inside], order)
                del scores  # or the next run's would exist beside them
            for key, block in touched.items():
                if tuple(s.last for s in block) == window:
                    mean = sums.pop(key).finish(prediction.network.projection)
                    target, taps = tuple(s.target for s in block), [s.taps for s in block]
                    if self._is_coarse:
                        taps = [AxisTaps.identity(len(axis)) for axis in taps]
                    prediction.decide(prediction.activated(mean), self._image, taps, target)
                    del mean
        next(results, None)  # It then reports the last run as done.
        prediction.collect_labels()

    def _new_mean(self, scores: Floats, block: list[BlockExtent]) -> WeightedMean | CoarseMean:
        shape = [s.size for s in block]
        if not self._is_coarse:
            return weighted_mean(scores, shape)
        totals = np.zeros(shape, np.float32)
        for window in itertools.product(*(range(s.first, s.last + 1) for s in block)):
            in_block, inside = self._overlap(block, window)
            totals[in_block] += self._weights[inside]
        totals *= self._prediction.runs_per_input
        return CoarseMean(len(scores), totals, [s.taps for s in block])

    def _inputs(self, blocks: Blocks, windows: list[tuple[int, ...]]) -> Iterator[Floats]:
        """Yield the windows' inputs. The steps run once for each layer along the outermost axis."""
        schedule, outer = self._schedule, self._schedule.order[0]
        box = schedule.input_box(blocks)
        for layer_index, layer_windows in itertools.groupby(windows, lambda w: w[outer]):
            box[outer] = schedule.spans[outer][layer_index]
            layer = [channel.read(tuple(box)) for channel in self._image.channels]
            for window in layer_windows:
                cut = tuple(map(_within, schedule.box_of(window), box))
                yield np.stack([channel[cut] for channel in layer])[None]
            del layer
            trim_heap()

    def _overlap(self, block: list[BlockExtent], window: tuple[int, ...]) -> tuple[Box, Box]:
        """Return the overlap of a block and a window, counted in the block and in the window."""
        own, other = [s.source for s in block], self._schedule.box_of(window)
        return tuple(map(_within, other, own)), tuple(map(_within, own, other))

    def _touched(
        self, window: tuple[int, ...], blocks: Blocks
    ) -> dict[tuple[int, ...], list[BlockExtent]]:
        axes = self._schedule.extents
        reached = (
            [i for i, s in enumerate(axis) if s.first <= index <= s.last]
            for axis, index in zip(axes, window, strict=True)
        )
        return {
            key: [axis[i] for axis, i in zip(axes, key, strict=True)]
            for key in itertools.product(*reached)
            if blocks[key]
        }


def _within(part: slice, whole: slice) -> slice:
    """Return what lies of `part` in `whole`, counted from the start of that."""
    return slice(max(part.start - whole.start, 0), min(part.stop, whole.stop) - whole.start)


class CoarseMean:
    """A block's weighted mean of windows, stored on the scan's coarser grid to save memory.

    Resampling is linear, so each window's part of the mean is resampled as it comes. That needs
    `totals` in advance: the sum of all the weights that each voxel of the block will get.
    """

    def __init__(self, channels: int, totals: Floats, taps: Sequence[AxisTaps]) -> None:
        self._totals, self._taps = totals, taps
        self._sums = np.zeros((channels, *map(len, taps)), np.float32)

    def add(self, box: Box, values: Floats, weights: Floats, order: Sequence[int] | None) -> None:
        """Add `values[order]` to the voxels `box`, which are counted before resampling."""
        share, part = weights / self._totals[box], np.zeros_like(self._totals)
        resampled = np.empty_like(self._sums[0])
        for sums, channel in zip(self._sums, order or range(len(values)), strict=True):
            np.multiply(values[channel], share, out=part[box])
            sums += resample(part, self._taps, resampled)

    def finish(self, projection: Floats | None) -> Floats:
        """Return the mean, after the 1x1 convolution `projection`, whose last column is a bias."""
        if projection is None:
            return self._sums
        return np.tensordot(projection[:, :-1], self._sums, 1) + projection[:, -1, None, None, None]
