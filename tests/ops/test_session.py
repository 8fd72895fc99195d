import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.ops.graphs import Graph, assert_same, check_session, stock
from voxwarp.ops import Session, VoxwarpError, passes
from voxwarp.ops.session import ManagedSession


def mixed(seed=0):
    """Our kernels and ONNX Runtime by turns, on dynamic shapes."""
    g = Graph(seed)
    x = g.Sin(g.input(1, 3, 64, 64, declared=["n", 3, "h", "w"]))
    x = g.upsample(g.Softsign(g.conv(x, 3, 24)), 2, 2)
    y = g.Cos(g.conv(x, 24, 24))
    y = g.MatMul(g.Transpose(y, perm=[0, 2, 3, 1]), g.normal(24, 20))
    return g, g.model(y), y


def test_shapes_may_change_from_run_to_run():
    g, model, _ = mixed()
    session = Session(model)
    for size in [*range(1, 12), 1, 11]:
        feeds = {"x0": g.normal(size % 3 + 1, 3, size, 5)}
        assert check_session(session, model, feeds)["Conv"] == 2
    empty = {"x0": g.normal(0, 3, 4, 4)}
    assert next(iter(session.run(empty).values())).shape == (0, 8, 8, 20)


def test_results_are_the_callers_to_keep():
    g, model, y = mixed()
    session = Session(model)
    feeds = [{"x0": g.normal(1, 3, 64, 64)} for _ in range(4)]
    assert check_session(session, model, feeds[0])["Conv"] == 2
    views = [session.run(each)[y][0, ::2] for each in feeds]
    session.release()
    for view, each in zip(views, feeds, strict=True):
        np.testing.assert_array_equal(view, session.run(each)[y][0, ::2])


def test_a_result_lends_its_memory_to_earlier_tensors():
    g = Graph()
    x = g.input(1, 2, 128, 128)
    for inputs, outputs in [(2, 9), (9, 9), (9, 9), (9, 2), (2, 2), (2, 8)]:
        x = g.conv(g.Elu(x), inputs, outputs, (1, 1))
    session = Session(model := g.model(x))
    feeds = [{"x0": g.normal(1, 2, 128, 128)} for _ in range(3)]
    results = [session.run(each) for each in feeds]
    ((plan, _),) = session._plans.values()
    assert plan.arena_bytes < 2 * 9 * 128 * 128 * 4
    # The caller's own array is too small for those tensors, and so is left alone.
    memory = np.full((2, 8, 128, 128), 7, np.float32)
    results[2] = session.run(feeds[2], out={x: memory[:1]})
    assert (memory[1] == 7).all()
    for found, each in zip(results, feeds, strict=True):
        assert_same(found, stock(model, each))


def test_lent_results_take_no_memory_of_their_own():
    g, model, _ = mixed()
    keeping, lending = (
        ManagedSession(model, "cpu", reuses_outputs=reuses_outputs)
        for reuses_outputs in (False, True)
    )
    shapes = {"x0": g.feeds["x0"].shape}
    assert lending.planned_bytes(shapes) < keeping.planned_bytes(shapes)
    assert_same(lending.run(g.feeds), keeping.run(g.feeds), 0)


def test_a_warm_run_allocates_no_array():
    g, model, _ = mixed()
    session = Session(model)
    session.run(g.feeds)
    tracemalloc.start()
    session.run(g.feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < g.feeds["x0"].nbytes / 2


def test_threads_share_a_session():
    g, model, _ = mixed()
    session, feeds = Session(model), [{"x0": g.normal(1, 3, 8 + i % 3, 9)} for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for found, each in zip(pool.map(session.run, feeds), feeds, strict=True):
            assert_same(found, stock(model, each))
    check_session(session, model, feeds[0])


def test_explain_times_each_step():
    g, model, _ = mixed()
    explanation = Session(model).explain(g.feeds)
    ops = [step.op for step in explanation.steps]
    assert ops == ["OnnxRuntime", "Transpose", "Conv", "OnnxRuntime", "Conv", "OnnxRuntime"]
    assert all(step.seconds > 0 for step in explanation.steps)
    assert "24 upsampled" in str(explanation) and "MatMul" in str(explanation)
    assert [s.op for s in Session(model, optimize=False).explain(g.feeds).steps] == ["OnnxRuntime"]


def test_outputs_that_are_inputs_constants_or_each_other_are_separate_arrays():
    g = Graph()
    x = g.input(1, 1, 4, 4)
    y = g.conv(x, 1, 1)
    outputs = x, g.Identity(x), y, g.Reshape(y, [4, 4]), g.Relu(g.normal(3)), g.Identity(y)
    session, expected = Session(g.model(*outputs)), stock(g.model(*outputs), g.feeds)
    for array in session.run(g.feeds).values():
        array += 1
    check_session(session, g.model(*outputs), g.feeds)
    results = session.run(g.feeds)
    assert_same(results, expected)
    arrays = [*results.values(), g.feeds[x]]
    assert sum(np.shares_memory(a, b) for a in arrays for b in arrays) == len(arrays)


def test_shapes_that_depend_on_values():
    g = Graph()
    x = g.conv(g.input(1, 3, 6, 6), 3, 4)
    found = g.Cast(g.NonZero(g.Relu(x)), to=TensorProto.FLOAT)
    again = g.conv(g.Mul(x, g.ReduceMean(found)), 4, 4)
    assert g.check(found, again)["Conv"] == 1


@pytest.mark.parametrize("given", [False, True])
def test_an_empty_part_of_a_concatenation(given):
    g = Graph()
    empty = g.input(1, 0, 6, 6) if given else g.normal(1, 0, 6, 6)
    g.check(g.conv(g.Concat(g.conv(g.input(1, 3, 6, 6), 3, 4), empty, axis=1), 4, 2))


def test_a_loop_reads_our_results():
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 6, 6), 3, 4))
    info = helper.make_tensor_value_info
    body = helper.make_graph(
        [helper.make_node("Add", ["sum", x], ["next"]), helper.make_node("Identity", ["c"], ["d"])],
        "body",
        [info("i", TensorProto.INT64, []), info("c", TensorProto.BOOL, []), info("sum", 1, None)],
        [info("d", TensorProto.BOOL, []), info("next", 1, None)],
    )
    assert g.check(g.Loop(3, True, x, body=body))["Conv"] == 1


def test_an_operator_that_only_the_runtime_knows():
    g = Graph()
    assert g.check(g.op("com.microsoft.FastGelu", g.conv(g.input(1, 3, 6, 6), 3, 4)))["Conv"] == 1


def test_a_fault_in_a_pass_costs_only_speed(monkeypatch):
    g, model, _ = mixed()
    monkeypatch.setattr(passes, "to_channels_last", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="runs unoptimised: ZeroDivisionError"):
        assert_same(Session(model).run(g.feeds), stock(model, g.feeds))


def test_strings():
    g = Graph()
    y = g.Cast(g.feed(np.array(["1.5", "2"], object)), to=TensorProto.FLOAT)
    assert Session(g.model(y)).run(g.feeds)[y].tolist() == [1.5, 2]


def test_an_input_with_a_stored_value_may_be_given():
    g = Graph()
    y = g.Conv(g.input(1, 3, 6, 6), g.normal(2, 3, 3, 3))
    g.inputs.append(helper.make_tensor_value_info("w0", TensorProto.FLOAT, [2, 3, 3, 3]))
    assert g.check(y)["Conv"] == 1
    g.feeds["w0"] = g.normal(2, 3, 3, 3)
    g.check(y, ours=False)


def test_the_callers_model_is_left_alone():
    g, model, _ = mixed()
    before, session = model.SerializeToString(), Session(model)
    expected = stock(model, g.feeds)
    assert_same(session.run({"x0": np.asfortranarray(g.feeds["x0"])}), expected)
    check_session(session, model, g.feeds)
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, "needs the input 'x0'"),
        ({"x": 1}, "no input 'x'; it has 'x0'"),
        ({"x0": np.zeros((1, 3, 4, 4))}, "float64, not float32"),
        ({"x0": np.zeros((1, 2, 4, 4), "f")}, r"shape \(1, 2, 4, 4\)"),
        (np.zeros((1, 3, 4, 4), "f"), "as a dict"),
    ],
)
def test_wrong_inputs_are_named(feeds, message):
    with pytest.raises(VoxwarpError, match=message):
        Session(mixed()[1]).run(feeds)


def test_shapes_that_the_model_cannot_take():
    g = Graph()
    y = g.conv(g.input(1, 3, 6, 6, declared="nchw"), 3, 4, pads=[0] * 4)
    for shape in [(1, 5, 6, 6), (1, 3, 2, 2)]:
        with pytest.raises(VoxwarpError, match="ONNX Runtime"):
            Session(g.model(y)).run({"x0": g.normal(*shape)})


def test_a_reshape_that_does_not_fit_the_input():
    g = Graph()
    x = g.conv(g.input(1, 3, 6, 6, declared="nchw"), 3, 1)
    with pytest.raises(VoxwarpError, match="ONNX Runtime"):
        Session(g.model(g.conv(g.Reshape(x, [1, 1, 8, 8]), 1, 2))).run(g.feeds)
