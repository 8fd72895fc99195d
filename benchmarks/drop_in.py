"""Other people's applications with `voxwarp.ops.InferenceSession` in place of ONNX Runtime's class.

    make bench-drop-in [ARGS=--check]

Each application runs on both classes in turn, and the results must agree. It fails where ours is
more than a tenth slower. `--check` compares the results only, which needs no idle machine. The
models come from the Hugging Face hub.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image

from voxwarp.configs import load_config
from voxwarp.models.store import fetch
from voxwarp.ops import InferenceSession, Session
from voxwarp.ops.core.runtime import onnxruntime
from voxwarp.ops.trial import difference

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

FOLDER = Path(__file__).parent.parent / "build/drop-in"
CPU = ["CPUExecutionProvider"]
MOST_SLOWER, WARM_UP, ROUNDS = 1.1, 4, 40
WORDS = "the quick brown fox jumps over a lazy dog while seven wizards box in the rain".split()  # noqa: SIM905


def sentence(number):
    """Its length differs from the last one's."""
    return " ".join(np.random.default_rng(number).choice(WORDS, 3 + number * 5 % 23))


def minilm():
    from fastembed import TextEmbedding

    for name in ("config", "tokenizer", "tokenizer_config", "special_tokens_map"):
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"{name}.json", local_dir=FOLDER / "minilm")
    path = hf_hub_download(
        "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=FOLDER / "minilm"
    )
    if not (link := FOLDER / "minilm/model.onnx").exists():
        link.hardlink_to(path)
    model = TextEmbedding(
        "sentence-transformers/all-MiniLM-L6-v2",
        str(FOLDER),
        providers=CPU,
        specific_model_path=str(link.parent),
    )
    return lambda number: next(iter(model.embed([sentence(number)])))


def piper():
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name + e) for e in ("", ".json"))
    )
    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda number: next(iter(voice.synthesize(sentence(number), steady))).audio_float_array


def exported(name, pretrained):
    """Export one of timm's networks, with dynamic batch and size, as fastembed lays a model out."""
    path = FOLDER / name / "model.onnx"
    if not path.exists():
        import torch

        from .foreign import _let_torchvision_import

        if "timm" not in sys.modules:
            _let_torchvision_import()
        import timm

        path.parent.mkdir(parents=True, exist_ok=True)
        steps = {"do_resize": True, "size": 224, "do_center_crop": True, "crop_size": 224}
        steps |= {"do_normalize": True, "image_mean": [0.45] * 3, "image_std": [0.225] * 3}
        path.with_name("preprocessor_config.json").write_text(json.dumps(steps))
        axes = {"x": {0: "batch", 2: "height", 3: "width"}}
        network = timm.create_model(name, pretrained=pretrained).eval()
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(
            network, example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
        )
    return path


def resnet():
    from fastembed import ImageEmbedding

    folder = exported("resnet18.a1_in1k", pretrained=True).parent
    # The name only chooses fastembed's way of running it.
    model = ImageEmbedding(
        "Qdrant/resnet50-onnx", str(FOLDER), providers=CPU, specific_model_path=str(folder)
    )
    photo = Image.open(fetch(load_config("samples"), ["portrait.png"])["portrait.png"])
    return lambda number: next(iter(model.embed([photo.rotate(number)])))


def directly(path, side):
    session = onnxruntime().InferenceSession(path, providers=CPU)
    image = np.random.default_rng(0).random((1, 3, 224, 400), np.float32)
    return lambda number: session.run(None, {"x": image[..., : side(number)].copy()})[0]


APPLICATIONS = {
    "fastembed, all-MiniLM-L6-v2, lengths that change": minilm,
    "piper, en_US-ljspeech-medium, lengths that change": piper,
    "fastembed, ResNet-18": resnet,
    "ResNet-18, widths that change": lambda: directly(
        exported("resnet18.a1_in1k", pretrained=True), lambda number: 160 + 4 * number
    ),
    "MobileNet V2, which we don't speed up": lambda: directly(
        exported("mobilenetv2_100", pretrained=False), lambda _: 224
    ),
}


def compare(start, rounds):
    """Return both classes' seconds a call, their largest difference, and if our kernels ran."""
    theirs = start()
    with mock.patch.object(onnxruntime(), "InferenceSession", InferenceSession):
        ours = start()
    times, worst = {ours: [], theirs: []}, 0
    for number in range(WARM_UP + rounds):
        results = []
        for application, seconds in times.items():
            time.sleep(0.1)  # ONNX Runtime's threads spin on after a run, and would slow the other.
            began = time.perf_counter()
            results.append(application(number))
            seconds.append(time.perf_counter() - began)
        worst = max(worst, difference(*results))
    with mock.patch.object(Session, "run", autospec=True, side_effect=Session.run) as run:
        ours(WARM_UP + rounds)
    # A mean, since a median would hide a compilation now and then.
    return *(statistics.mean(seconds[WARM_UP:]) for seconds in times.values()), worst, run.called


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="compare the results only")
    check, missed = parser.parse_args().check, False
    for name, start in APPLICATIONS.items():
        ours, theirs, worst, on_kernels = compare(start, 1 if check else ROUNDS)
        failed = not worst <= 1e-3 or (not check and ours > MOST_SLOWER * theirs)
        speed = f"{ours * 1e3:.1f} ms against {theirs * 1e3:.1f} ms, {theirs / ours:.2f}x; "
        engine = "our kernels" if on_kernels else "ONNX Runtime"
        print(f"{name}: {speed * (not check)}on {engine}; off by {worst:.0e}{', MISSED' * failed}")
        missed |= failed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
