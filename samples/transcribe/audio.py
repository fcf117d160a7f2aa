"""From a sound file to what Whisper's encoder takes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float32]

RATE = 16000
#: In samples: what the encoder takes at once, a frame of the spectrogram, and the step between two.
WINDOW, FRAME, HOP = 30 * RATE, 400, 160
#: A window ends at the quietest stretch of this length within its last third.
PAUSE = RATE // 5


def read(path: Path) -> Floats:
    """One channel at Whisper's rate."""
    with path.open("rb") as file:
        try:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise OSError(f"{path} cannot be read as sound: {error.error_string}") from error
    return soxr.resample(np.nan_to_num(channels.mean(axis=1)), rate, RATE)


def windows(samples: Floats) -> Iterator[Floats]:
    """Pieces that fit the encoder, cut between words where that is possible."""
    earliest = WINDOW * 2 // 3
    while len(samples) > WINDOW:
        energy = np.square(samples[earliest:WINDOW], dtype=np.float64).cumsum()
        end = earliest + int((energy[PAUSE:] - energy[:-PAUSE]).argmin()) + PAUSE // 2
        yield samples[:end]
        samples = samples[end:]
    yield samples


def mel_filters(bands: int) -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 15 mels, or 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / step, bands + 2)
    hertz = np.where(mels < 15, mels / 15, np.exp(step * (mels - 15))) * 1000
    low, peak, high = hertz[:-2, None], hertz[1:-1, None], hertz[2:, None]
    bins = np.fft.rfftfreq(FRAME, 1 / RATE)
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak))
    return triangles.clip(0) * 2 / (high - low)


def spectrogram(samples: Floats, bands: int) -> Floats:
    """The logarithm of the power in each mel band, as [1, bands, frames], scaled as in training."""
    padded = np.pad(np.pad(samples, (0, WINDOW - len(samples))), FRAME // 2, "reflect")
    frames = sliding_window_view(padded, FRAME)[:WINDOW:HOP] * np.hanning(FRAME + 1)[:-1]
    power = mel_filters(bands) @ np.square(np.abs(np.fft.rfft(frames))).T
    levels = np.log10(power.clip(1e-10))
    return ((levels.clip(levels.max() - 8) + 4) / 4).astype(np.float32)[None]
