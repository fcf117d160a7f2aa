"""The transcription sample, on sentences that Piper speaks."""

# ruff: noqa: RUF001 (phonetic letters)

import json
import re
import wave

import numpy as np
import pytest
from models import peer, zoo
from support.demo import demo, run_demo

pytestmark = pytest.mark.models

#: With their phonemes, as the voice takes them.
SENTENCES = {
    "The weather is cold today, so we will stay at home.": (
        "ðə wˈɛðɚɹ ɪz kˈoʊld tədˈeɪ, sˌoʊ wiː wɪl stˈeɪ æt hˈoʊm."
    ),
    "My brother is a famous man.": "maɪ bɹˈʌðɚɹ ɪz ɐ fˈeɪməs mˈæn.",
    "The children are playing in the garden.": "ðə tʃˈɪldɹən ɑːɹ plˈeɪɪŋ ɪnðə ɡˈɑːɹdən.",
    "She walks to the station every morning.": "ʃiː wˈɔːks tə ðə stˈeɪʃən ˈɛvɹi mˈɔːɹnɪŋ.",
}


@pytest.fixture(scope="module")
def speech():
    """A function from a sample rate, and the seconds of silence after a sentence, to samples."""
    from huggingface_hub import hf_hub_download
    from scipy.signal import resample_poly

    with open(hf_hub_download(zoo.VOICES, f"{zoo.VOICE}.json"), encoding="utf-8") as file:
        voice = json.load(file)
    session, spoken = peer.session(zoo.path("piper")), []
    for phonemes in SENTENCES.values():
        ids = [voice["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
        samples = session.run(None, inputs)[0].ravel()
        spoken.append(0.8 * samples / np.abs(samples).max())

    def at(rate, pause=0.5):
        each = [resample_poly(samples, rate, voice["audio"]["sample_rate"]) for samples in spoken]
        return np.concatenate([np.pad(samples, (0, int(pause * rate))) for samples in each])

    return at


def write_wav(path, samples, rate, width=2, channels=1):
    """Only the last channel has the sound."""
    frames = np.zeros((len(samples), channels), "<i4")
    frames[:, -1] = samples * 2**31
    data = frames.view(np.uint8).reshape(-1, 4)[:, 4 - width :]
    with wave.open(str(path), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes((data ^ 0x80 if width == 1 else data).tobytes())
    return path


def words(text):
    return re.findall(r"\w+", text.lower())


def test_the_text_is_that_of_transformers(speech, tmp_path):
    import transformers

    name, samples = "openai/whisper-base", speech(16000)
    processor = transformers.WhisperProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    features = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    ids = model.generate(features, task="transcribe")[0]
    printed = demo("transcribe", write_wav(tmp_path / "a.wav", samples, 16000, width=4))
    assert printed == processor.decode(ids, skip_special_tokens=True).strip() + "\n"
    assert words(printed) == words(" ".join(SENTENCES))


@pytest.mark.parametrize(
    ("rate", "width", "channels"), [(8000, 1, 1), (44100, 2, 2), (96000, 3, 3)]
)
def test_rates_widths_and_channels_give_the_same_words(speech, tmp_path, rate, width, channels):
    write_wav(tmp_path / "a.wav", speech(rate), rate, width, channels)
    assert words(demo("transcribe", "a.wav", cwd=tmp_path)) == words(" ".join(SENTENCES))


def test_a_long_recording_loses_no_word_where_it_is_cut(speech, tmp_path):
    samples = np.concatenate([speech(16000, pause=6), speech(16000, pause=5)])
    assert len(samples) > 60 * 16000
    printed = demo("transcribe", "--language=en", write_wav(tmp_path / "a.wav", samples, 16000))
    assert words(printed) == 2 * words(" ".join(SENTENCES))


@pytest.mark.parametrize("seconds", [0, 40])
def test_silence_has_no_words(tmp_path, seconds):
    assert demo("transcribe", write_wav(tmp_path / "a.wav", np.zeros(seconds * 8000), 8000)) == ""


def test_a_file_that_is_not_sound_is_named_in_the_error(tmp_path):
    (tmp_path / "a.wav").write_text("These are only words.")
    done = run_demo("transcribe", "a.wav", cwd=tmp_path)
    assert done.returncode == 1
    assert "error: a.wav cannot be read as sound" in done.stderr
