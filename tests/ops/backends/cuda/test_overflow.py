"""An overflow of float16 is noticed, whatever follows it, and the run is repeated in float32."""

import numpy as np
import onnxruntime
import pytest

from voxwarp._common.errors import DeviceMemoryError
from voxwarp.models.graph import GraphBuilder
from voxwarp.ops import Session
from voxwarp.ops.backends.cuda import endings, sessions
from voxwarp.ops.core import runtime

ENDINGS = {
    "relu": lambda g, x: g.op("Relu", x),
    "sigmoid": lambda g, x: g.op("Sigmoid", x),
    "tanh": lambda g, x: g.op("Tanh", x),
    "exp": lambda g, x: g.op("Exp", x),
    "comparison": lambda g, x: g.op("Cast", g.op("Less", x, np.float32(0)), to=1),
    "argmax": lambda g, x: g.op("Cast", g.op("ArgMax", x, axis=1), to=1),
}


def hiding(ending):
    """With inputs of 1000 the first layer gives 80,000, and the second turns that into 1 and 0.5.

    In float16 the first gives infinity and the second its negative, which each ending makes finite.
    """
    g = GraphBuilder("hiding")
    large = g.op("Conv", g.input("x", (1, 8, 4, 4)), np.full((8, 8, 1, 1), 10, np.float32))
    weight, bias = np.full((8, 8, 1, 1), -1 / 512, np.float32), np.full(8, 1250.5, np.float32)
    bias[3] += 0.5
    small = g.op("Conv", g.op("Relu", large), weight, bias)
    g.output(g.op("Mul", ENDINGS[ending](g, small), np.float32(2)), "y")
    return g.model()


@pytest.mark.parametrize("fused", [False, True], ids=["in a segment", "in our kernel"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_overflow_that_a_later_layer_hides(gpu, monkeypatch, caplog, ending, fused):
    monkeypatch.setattr(endings, "_WORTH_FUSING", 0 if fused else 1 << 30)
    model, feed = hiding(ending), {"x": np.full((1, 8, 4, 4), 1000, np.float32)}
    plain = onnxruntime.capi.onnxruntime_inference_collection.InferenceSession
    (expected,) = plain(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(
        None, feed
    )
    found = Session(model, "cuda", precision="fp16").run(feed)["y"]
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert ["float32" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize(
    "cause",
    [
        "CUDNN failure 4003: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUBLAS failure 3: the resource allocation failed",
        "CUDA failure 2: out of memory",
    ],
)
def test_each_library_says_in_its_own_words_that_the_card_is_full(gpu, cause):
    with pytest.raises(DeviceMemoryError, match="is out of memory"), sessions.failures(gpu):
        raise RuntimeError(f"[ONNXRuntimeError] : 1 : FAIL : {cause} ; GPU=0")


def test_a_long_message_of_onnx_runtime_keeps_its_node_and_its_cause():
    message = f"while running Conv node 'up3' {'std::conditional_t<bool> ' * 80} the real cause"
    with pytest.raises(runtime.RuntimeFailure, match=r"'up3'.*the real cause$"), runtime.failures():
        raise RuntimeError(message)
