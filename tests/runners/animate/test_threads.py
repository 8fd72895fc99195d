import itertools
import threading

import pytest

from voxwarp.runners.animate.threads import ahead


def test_an_eager_stage_runs_only_so_far_ahead_and_keeps_the_order():
    made, full = [], threading.Event()

    def items():
        for number in itertools.count():
            made.append(number)
            if number == 3:
                full.set()
            yield number

    threads = threading.active_count()
    with ahead(items(), 3, eager=True) as taken:
        assert full.wait(60) and made == [0, 1, 2, 3]
        assert list(itertools.islice(taken, 6)) == [0, 1, 2, 3, 4, 5]
    assert threading.active_count() == threads


def test_an_error_is_raised_at_its_place():
    def items():
        yield 1
        raise KeyError

    with ahead(items(), eager=True) as taken:
        assert next(taken) == 1
        with pytest.raises(KeyError):
            next(taken)
