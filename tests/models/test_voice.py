import numpy as np

from voxwarp.models.voice import ENCODER, builder
from voxwarp.ops import Session

# The first two layers' normalised results, from WhisperFeatureExtractor and WhisperModel of
# transformers 5.27.1, at features 50, 250, 450, 650 and steps 130, 540, 950, 1360.
WHISPERS_OWN = [
    [1.191, -0.244, 0.734, 0.508],
    [0.229, -0.284, -0.435, -0.243],
    [0.238, -0.384, 0.134, -0.166],
    [0.402, 0.624, -1.331, -1.379],
]


def test_the_encoder_gives_whispers_own_features(voice_files):
    time = np.arange(480_000) / 16_000
    chirp = 0.2 * np.sin(2 * np.pi * (100 + 120 * time) * time) * np.sin(np.pi * time / 2) ** 2
    noise = np.random.default_rng(0).normal(0, 0.01, len(time)) * np.sin(np.pi * time / 30)
    session = Session(builder.build(voice_files[ENCODER], None), optimize=False)
    features = session.run({"samples": np.float32(chirp + noise)[None, None]})["features"]
    np.testing.assert_allclose(features[0, 50::200, 130::410], WHISPERS_OWN, atol=2e-3)
