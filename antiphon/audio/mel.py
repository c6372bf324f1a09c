"""Whisper's log-mel spectrogram."""

import torch
from torch import Tensor
from torch.nn import functional
from transformers.audio_utils import mel_filter_bank

SAMPLE_RATE = 16_000
FFT = 400  # samples in a window: 25 ms
HOP = 160  # samples between frames: 10 ms
_RANGE = 8  # decades below a clip's peak at which its spectrum is cut off


class LogMel:
    def __init__(self, bins: int, device: torch.device) -> None:
        filters = mel_filter_bank(
            FFT // 2 + 1, bins, 0, SAMPLE_RATE / 2, SAMPLE_RATE, norm="slaney", mel_scale="slaney"
        )
        self._filters = torch.from_numpy(filters).float().to(device)
        self._window = torch.hann_window(FFT, device=device)

    def __call__(self, samples: Tensor, frames: int) -> Tensor:
        """[frames, bins] of the samples followed by silence."""
        padded = functional.pad(samples.to(self._window.device), (0, frames * HOP - len(samples)))
        spectrum = torch.stft(padded, FFT, HOP, window=self._window, return_complex=True).T[:-1]
        power = spectrum.real.square() + spectrum.imag.square()
        decades = (power @ self._filters).clamp_(min=1e-10).log10_()
        return (decades.clamp_(min=decades.max() - _RANGE) + 4) / 4
