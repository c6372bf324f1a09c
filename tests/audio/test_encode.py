import io
import wave

import av
import numpy as np
import pytest
import soundfile

from antiphon.audio.encode import change_tempo, encoder

RATE = 24_000
TONE = (0.3 * np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE)).astype(np.float32)


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.parametrize("format", ["mp3", "opus", "aac"])
def test_a_file_leaves_while_it_is_written_and_plays_whole(format):
    file = encoder(format, RATE)
    pieces = [file.push(TONE), file.push(TONE[:0]), file.push(TONE), file.finish()]
    assert len(pieces[0]) > sum(map(len, pieces)) / 3
    with av.open(io.BytesIO(b"".join(pieces))) as container:
        frames = list(container.decode(audio=0))
    samples, rate = np.concatenate([f.to_ndarray()[0] for f in frames]), frames[0].sample_rate
    assert len(samples) / rate == pytest.approx(2, abs=0.12)
    assert pitch(samples, rate) == pytest.approx(440, abs=2)


@pytest.mark.parametrize("format", ["flac", "wav"])
def test_a_header_gives_the_length_that_common_readers_go_by(format):
    file = encoder(format, RATE)
    data = file.push(TONE) + file.push(TONE) + file.finish()
    samples, rate = soundfile.read(io.BytesIO(data))
    assert rate == RATE and samples == pytest.approx(np.tile(TONE, 2), abs=1e-4)
    if format == "wav":
        with wave.open(io.BytesIO(data)) as reader:
            assert reader.getnframes() == 2 * RATE


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_tempo_changes_the_length_and_keeps_the_pitch(speed):
    changed = change_tempo(TONE, RATE, speed)
    assert len(changed) == round(RATE / speed)
    assert pitch(changed, RATE) == pytest.approx(440, abs=8)
