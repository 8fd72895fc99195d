"""The labels that the voice's head learns from stay in step with their sound."""

import numpy as np
import pytest

from training.voice import phonemes
from training.voice.examples import Utterance, example
from training.voice.phonemes import Phoneme


def test_a_word_shuts_the_lips_for_its_m_and_rounds_them_for_its_u():
    said = [Phoneme("AA", 20, 35), Phoneme("M", 35, 43), Phoneme("UW", 43, 60)]
    opening, rounding = phonemes.shapes(said, 100)
    shut = np.flatnonzero(phonemes.closure(said, 100))
    assert opening[26] > 0.8 and opening[38] < 0.1 and rounding[52] > 0.8 > 0.1 > rounding[26]
    assert 32 <= shut[0] < 38 < shut[-1] < 43
    near = phonemes.around_speech(said, 100, 5, 10)
    assert np.flatnonzero(near > 0.5).tolist() == list(range(15, 70))


@pytest.mark.parametrize("seed", range(6))
def test_labels_stay_within_a_step_at_another_pitch_and_pace(seed, monkeypatch):
    monkeypatch.setattr("training.voice.examples._in_a_room", lambda samples, _: samples)
    rng = np.random.default_rng(seed)
    sounding = np.repeat(np.arange(30) % 2, rng.integers(8, 25, 30))
    tone = np.repeat(sounding, 160) * np.sin(np.arange(160 * len(sounding)) * 0.3)
    utterance = Utterance(tone, sounding[None], (0, len(sounding) - 30))
    samples, (labels,) = example([utterance], (0.85, 1.3), 200, rng)
    level = np.pad(samples, 160)[:-320].reshape(-1, 320).std(axis=1)
    shift = max(range(-10, 11), key=lambda shift: np.roll(labels, shift) @ level)
    assert abs(shift) <= 1 and np.corrcoef(labels, level)[0, 1] > 0.7
