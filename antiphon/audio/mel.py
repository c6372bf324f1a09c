"""The log-mel spectrograms that speech models hear."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

from antiphon.audio.pcm import SAMPLE_RATE

FFT = 400  # samples in a window: 25 ms
HOP = 160  # samples between frames: 10 ms
_REACH = FFT // 2  # samples on each side of a frame's centre
_RANGE = 8  # decades below a clip's peak at which its spectrum is cut off


class LogMel:
    """Computes Whisper's spectrogram."""

    def __init__(self, bins: int, device: torch.device) -> None:
        self._filters = _filters(FFT, bins, device)
        self._window = torch.hann_window(FFT, device=device)

    def __call__(self, samples: Tensor, frames: int) -> Tensor:
        """Returns [frames, bins] for the samples followed by silence."""
        return self._batched([samples], [frames])[0]

    def batch(self, clips: Sequence[Tensor], frames: Sequence[int]) -> list[Tensor]:
        """Returns each clip's spectrogram. A CPU would only lose by padding them to one length."""
        if self._window.is_cpu:
            return list(map(self, clips, frames))
        return self._batched(clips, frames)

    def _batched(self, clips: Sequence[Tensor], frames: Sequence[int]) -> list[Tensor]:
        # Each clip is mirrored at its own ends, as it would be alone.
        waves = torch.zeros(len(clips), max(frames) * HOP + FFT)
        for wave, samples, count in zip(waves, clips, frames, strict=True):
            end, audio = _REACH + count * HOP, samples[: count * HOP]
            wave[_REACH : _REACH + len(audio)] = audio
            wave[:_REACH] = wave[_REACH + 1 : FFT + 1].flip(0)
            wave[end : end + _REACH] = wave[end - _REACH - 1 : end - 1].flip(0)
        waves = waves.to(self._window.device)
        spectra = torch.stft(
            waves, FFT, HOP, window=self._window, center=False, return_complex=True
        )
        spectra = spectra.mT[:, :-1]
        power = spectra.real.square() + spectra.imag.square()
        decades = (power @ self._filters).clamp_(min=1e-10).log10_()
        own = [clip[:count] for clip, count in zip(decades, frames, strict=True)]
        floors = torch.stack([clip.max() for clip in own]) - _RANGE
        decades.clamp_(min=floors[:, None, None]).add_(4).div_(4)
        return own


class NormalizedLogMel:
    """Computes Parakeet's spectrogram, whose every bin has mean 0 and variance 1 over the clip."""

    _FFT, _PREEMPHASIS, _GUARD = 512, 0.97, 2**-24

    def __init__(self, bins: int, device: torch.device) -> None:
        self._filters = _filters(self._FFT, bins, device)
        self._window = torch.hann_window(FFT, periodic=False, device=device)

    def __call__(self, samples: Tensor) -> Tensor:
        """Returns [frames, bins]. The samples must fill at least two frames."""
        return self._batched([samples])[0]

    def batch(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Returns each clip's spectrogram. A CPU would only lose by padding them to one length."""
        return list(map(self, clips)) if self._window.is_cpu else self._batched(clips)

    def _batched(self, clips: Sequence[Tensor]) -> list[Tensor]:
        device, counts = self._window.device, [len(samples) // HOP for samples in clips]
        waves = torch.zeros(len(clips), max(map(len, clips)))
        for wave, samples in zip(waves, clips, strict=True):
            wave[: len(samples)] = samples
            wave[1 : len(samples)] -= self._PREEMPHASIS * samples[:-1]
        waves, frames = waves.to(device), torch.tensor(counts, device=device)[:, None, None]
        spectra = torch.stft(
            waves, self._FFT, HOP, FFT, self._window, pad_mode="constant", return_complex=True
        ).mT[:, :-1]
        power = spectra.real.square() + spectra.imag.square()
        real = torch.arange(max(counts), device=device)[:, None] < frames
        logs = (power @ self._filters).add_(self._GUARD).log_().mul_(real)
        logs.sub_(logs.sum(1, keepdim=True) / frames).mul_(real)
        logs.div_(logs.square().sum(1, keepdim=True).div_(frames - 1).sqrt_() + 1e-5)
        return [clip[:count] for clip, count in zip(logs, counts, strict=True)]


def _filters(fft: int, bins: int, device: torch.device) -> Tensor:
    filters = mel_filter_bank(
        fft // 2 + 1, bins, 0, SAMPLE_RATE / 2, SAMPLE_RATE, norm="slaney", mel_scale="slaney"
    )
    return torch.from_numpy(filters).float().to(device)
