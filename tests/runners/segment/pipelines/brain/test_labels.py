import numpy as np

from voxwarp.runners.segment.pipelines.brain.labels import NUMBERS, decide, remove_islands


def test_decide_equals_sorting():
    logits = np.random.default_rng(0).normal(0, 8, (19, 8, 50)).astype(np.float32)
    best, second, lead = decide(logits)
    order, side = np.argsort(logits[:-1], 0), (logits[-1] > 0).astype(int)
    np.testing.assert_array_equal(best, NUMBERS[side, order[-1]])
    np.testing.assert_array_equal(second, NUMBERS[side, order[-2]])
    np.testing.assert_allclose(lead, np.diff(np.sort(logits[:-1], 0), axis=0)[-1], atol=1e-3)


def test_crumbs_go_to_the_runner_up_and_islands_to_the_background():
    expected = np.zeros((20, 20, 20), np.uint8)
    expected[2:16, 2:16, 2:16] = 2
    expected[3:8, 3:8, 3:8] = 12
    expected[10:14, 3:7, 3:7] = expected[12, 12, 3] = 4  # a ventricle may be in pieces
    labels = expected.copy()
    labels[12, 12, 12], labels[18, 18, 18] = 12, 3
    remove_islands(labels, np.full_like(labels, 2))
    np.testing.assert_array_equal(labels, expected)
