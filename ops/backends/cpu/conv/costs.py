"""The constants of the cost models of the convolution kernels, fitted by hand.

A model estimates the cycles that one core takes for a layer: its multiply-adds, plus reading and
writing each block, plus fetching the weights. Estimates are only compared with each other. Nothing
is timed at run time, so the choice, and with it the rounding, is the same in every run.
`python -m benchmarks.fit_costs` fits them to a machine's times.
"""

from typing import Any

PRODUCTS_A_CYCLE = 2  # Multiply-adds of whole vectors.
READ_CYCLES, WRITE_CYCLES = 2, 3  # For each vector that goes through a Source or an Output.
ROUND_CYCLES, SCALE_CYCLES = (
    1.5,
    0.8,
)  # To round a vector to integers, and to turn sums into floats.
ENOUGH_TASKS = 32  # For a layer, so that a large machine has work for every core.
FEW_TASKS_LOSS, WORTH_TASKS_CYCLES = 0.25, 1e6  # What is given for that, in a layer this long.


class DirectCosts:
    ROW_CYCLES, BLOCK_CYCLES = 60, 500  # To start on one.
    NEAR_BYTES, NEAR_FACTOR = 26_000, 0.7  # A block within the first cache moves faster.
    CACHE_BYTES, SPILL = 200_000, 0.25  # Beyond the second it slows, by this for each multiple.
    ONE_PASS_BYTES = 500_000  # In place of that, where no dense weights share the cache.
    IN_PLACE_FACTOR = 0.5  # On reading, where the input is not copied first.
    WEIGHT_RATES = ((3e5, 30), (8e6, 10), (float("inf"), 4))
    LEAST_VECTORS = 1.25  # A register tile of one vector is held up by its loads.
    STORE_TAPS = 8  # To start and store a register tile takes as long as this many taps.
    INTEGER_STORE_FACTOR = 2  # On that, in taps of integers, whose sums are turned into floats.
    WASTED_POSITIONS = 2  # In the short register tile that ends a block.
    IDLE_TASKS = 0.3  # Lost where threads finish unevenly.
    FOLD_GAIN = 0.9  # Neighbouring pixels are joined if that costs less than this share.


class WinogradCosts:
    ROW_CYCLES, LINE_CYCLES = 100, 30  # To start on a row of a tensor, and on a line of turns.
    READ_CYCLES = 3
    STORE_CYCLES, LOAD_CYCLES = 2.0, 0.5  # For each vector of an unrolled transform.
    LONG_FACTOR = 1.3  # On those of F(8).
    NARROW_FACTOR = 1.8  # On the transforms, where a pixel's sums are less than a vector.
    MATRIX_CYCLES, MATRIX_ROWS = 0.6, 8  # For each entry of any other, and its least height.
    WASTED_TILES, PRODUCT_CYCLES = 1, 20  # For each block's products, and to start on one.
    LEAST_SUMS = 10  # In a register tile, to cover the latency of their multiply-adds.
    WEIGHT_RATES = ((4e5, 30), (1e7, 14), (float("inf"), 4))
    OVERLAP_NORM = 3  # Products and fetching overlap partly: their times add as in this norm.
    CACHE_BYTES, SPILL = 600_000, 0.12  # Beyond that a block slows, by this for each doubling.
    STEEP_SPILL = 0.25  # In place of that for AVX-512 and for DFTs, which outrun the third cache.
    IDLE_TASKS = 0.15
    SET_UP_RATE = 1.5  # Bytes a cycle: transformed weights cost memory, and time to make.
    # In place of those for AVX-512, which comes with larger caches and does more in a cycle.
    WIDE_CACHE_BYTES, WIDE_SET_UP_RATE = 1_800_000, 2.2


class RowwiseCosts:
    ROW_CYCLES = 100
    TURN_CYCLES, MOVE_CYCLES = 1.5, 5  # For each vector: to transpose it; to copy and transform it.
    PRODUCT_FACTOR = 1.25  # Most loads are not aligned.
    STORE_TAPS = 3  # To start and store a register tile takes as long as this many taps.
    DEPTH_CYCLES = 3  # For each vector that a transform along z gives or takes.
    LEAST_OUTPUTS = 4  # A register tile with fewer is held up by its sums' latency.


def memory_price(largest_bytes: int) -> float:
    """Return how much memory counts against time, given the size of a network's largest tensor.

    With very large tensors memory is scarce, and the deep layers, whose weights take the most, are
    a small share of the time.
    """
    return min(max(largest_bytes / 2**27, 1), 2) ** 2


def with_idle_cores(cycles: Any, tasks: Any) -> Any:
    """Add the price of having too few tasks to estimates of cycles. Both may be arrays."""
    return cycles * (1 + FEW_TASKS_LOSS * ((tasks < ENOUGH_TASKS) & (cycles > WORTH_TASKS_CYCLES)))


def fetching(nbytes: float, rates: tuple[tuple[float, int], ...]) -> float:
    """Estimate the cycles to read weights once. `rates` pairs cache sizes with bytes a cycle."""
    return nbytes / next(rate for size, rate in rates if nbytes < size)
