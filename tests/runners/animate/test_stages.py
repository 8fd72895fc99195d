import threading

import pytest

from voxwarp.runners.animate.stages import head_start


def test_a_head_start_is_limited_and_keeps_the_order():
    made, third = [], threading.Event()

    def items():
        for number in range(6):
            made.append(number)
            if number == 2:
                third.set()
            yield number

    rest = head_start(items(), lambda: third.wait(60), most=3)
    assert made == [0, 1, 2] and list(rest) == [0, 1, 2, 3, 4, 5]


def test_the_tasks_error_comes_first_and_an_items_error_at_its_place():
    def items(failing):
        yield 1
        failing.set()
        raise KeyError

    with pytest.raises(ZeroDivisionError):
        head_start(items(threading.Event()), lambda: 1 / 0, most=9)
    failing = threading.Event()
    rest = head_start(items(failing), lambda: failing.wait(60), most=9)
    assert next(rest) == 1
    with pytest.raises(KeyError):
        next(rest)
