import io
import socket
import struct

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.audio.files import BLOCK, AudioArray, AudioFile
from antiphon.errors import RequestError
from tests import support
from tests.media import muxed, sound_file, with_tracks

PITCH = 440


def tone(seconds=2.0, rate=16_000):
    return 0.4 * np.sin(2 * np.pi * PITCH * np.arange(round(seconds * rate)) / rate, dtype="f4")


def read(data, **limit):
    """A fork must give the same samples as FFmpeg in this process, or the same refusal."""
    audio = AudioFile(io.BytesIO(data), **limit)
    try:
        samples = np.concatenate([block for _, block in audio.decode()])
    except RequestError as error:
        with pytest.raises(RequestError) as forked:
            list(audio.blocks())
        assert (str(forked.value), vars(forked.value)) == (str(error), vars(error))
        raise
    assert np.array_equal(np.concatenate(list(audio.blocks())), samples)
    return samples


def assert_is_tone(samples, seconds=2.0, level=0.2):
    assert samples.dtype == np.float32
    assert len(samples) / 16_000 == pytest.approx(seconds, abs=0.15)
    strongest = np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)
    assert strongest == pytest.approx(PITCH, abs=2)
    assert level < samples.std() < 0.35


def refusal(data, **limit):
    with pytest.raises(RequestError) as caught:
        read(data, **limit)
    return caught.value


@pytest.mark.parametrize(
    ("format", "subtype", "rate"),
    [
        *[("WAV", kind, 16_000) for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE")],
        *[("WAV", kind, 8_000) for kind in ("ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM", "GSM610")],
        *[(kind, "PCM_24", 96_000) for kind in ("WAVEX", "RF64", "W64", "AIFF", "CAF", "FLAC")],
        ("WAV", "FLOAT", 44_101),
        ("AU", "PCM_16", 11_025),
        ("OGG", "VORBIS", 22_050),
        ("OGG", "OPUS", 48_000),
        ("MP3", "MPEG_LAYER_III", 44_100),
    ],
)
def test_every_sound_file_is_read_whole(format, subtype, rate):
    assert_is_tone(read(sound_file(tone(rate=rate), rate, format, subtype)))


@pytest.mark.parametrize(
    ("format", "codec", "how"),
    [
        ("webm", "libopus", {"piped": True}),
        ("mp4", "aac", {"piped": True, "movflags": "frag_keyframe+empty_moov"}),
        ("mp4", "aac", {"video": True}),
        ("matroska", "flac", {"video": True}),
        ("mpegts", "mp2", {}),
        ("adts", "aac", {}),
        ("wav", "pcm_s16le", {"piped": True}),
        ("flac", "flac", {"piped": True}),
    ],
)
def test_what_browsers_cameras_and_pipes_write_is_read_whole(format, codec, how):
    assert_is_tone(read(muxed(tone(rate=48_000), 48_000, format, codec, **how)))


def test_a_long_m4a_with_its_index_last_is_read_whole():
    data = muxed(tone(60, 8_000), 8_000, "ipod", "alac")
    assert data.rindex(b"moov") > data.index(b"mdat") + 2**16
    assert_is_tone(read(data), 60)
    assert "cut short" in str(refusal(data[: len(data) // 2]))


def test_amr_is_read():
    frame = b"\x3c" + bytes(range(31))  # 20 ms at 12.2 kbit/s
    assert len(read(b"#!AMR\n" + 100 * frame)) == 2 * 16_000


@pytest.mark.parametrize("stated", [0, 2, 1_000, 2**31 - 1, 2**32 - 1])
def test_the_bytes_of_a_wav_count_and_not_its_stated_size(stated):
    clean = sound_file(tone())
    size = struct.pack("<I", stated)
    wrong = clean[:4] + size + clean[8:40] + size + clean[44:]
    assert np.array_equal(read(wrong, max_seconds=3), read(clean))


def test_half_a_sample_and_trailing_tags_are_not_sound():
    clean = sound_file(tone(1))
    odd = clean[:40] + struct.pack("<I", 32_001) + clean[44:] + b"\x7f"
    tagged = clean + b"LIST" + struct.pack("<I", 400) + b"INFO" * 100
    assert np.array_equal(read(odd), read(clean))
    assert np.array_equal(read(tagged), read(clean))


def test_a_title_that_is_not_utf_8_does_not_spoil_a_file():
    clean = sound_file(tone(1))
    title = b"INFOINAM" + struct.pack("<I", 6) + "Café\0\0".encode("latin-1")
    tagged = clean[:36] + b"LIST" + struct.pack("<I", len(title)) + title + clean[36:]
    assert np.array_equal(read(tagged), read(clean))


@pytest.mark.parametrize("channels", [(1, 1), (1, -1), (0, 1), (0, 0, 1, 0, 0, 0), (1, -1) * 6])
def test_no_layout_of_channels_loses_the_sound(channels):
    data = sound_file(np.outer(tone(rate=44_100), channels), 44_100)
    assert_is_tone(read(data), level=0.27 * np.abs(channels).mean())


@pytest.mark.parametrize(
    ("format", "codec"),
    [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "mp3"), ("webm", "libopus")],
)
def test_a_truncated_file_gives_what_it_holds(format, codec):
    data = muxed(tone(8, 48_000), 48_000, format, codec)
    assert 3 < len(read(data[: len(data) // 2], allow_damaged=True)) / 16_000 < 4.5


@pytest.mark.parametrize(
    ("format", "codec", "how"),
    [
        ("flac", "flac", {}),
        ("wav", "pcm_s16le", {}),
        ("wav", "pcm_s16le", {"rf64": "always"}),
        ("w64", "pcm_s16le", {}),
        ("aiff", "pcm_s16be", {}),
        ("caf", "pcm_s16be", {}),
        ("au", "pcm_s16be", {}),
        ("asf", "aac", {}),
        ("flv", "aac", {}),
        ("wv", "wavpack", {}),
        ("mp3", "libmp3lame", {}),
        ("webm", "libopus", {}),
        ("matroska", "aac", {"video": True}),
        ("mp4", "aac", {"movflags": "faststart"}),
    ],
)
def test_a_file_that_holds_less_than_it_states_is_refused(format, codec, how, tmp_path):
    data = muxed(tone(8, 48_000), 48_000, format, codec, path=tmp_path / "file", **how)
    assert len(read(data)) / 16_000 == pytest.approx(8, abs=0.15)
    error = refusal(data[: len(data) // 2])
    assert error.code == "damaged_audio" and " that it states" in str(error)


@pytest.mark.parametrize(
    ("format", "codec"), [("webm", "libopus"), ("flac", "flac"), ("mp3", "libmp3lame")]
)
def test_a_recording_that_was_interrupted_states_no_length_and_is_read(format, codec):
    data = muxed(tone(8, 48_000), 48_000, format, codec, piped=True)
    assert 3 < len(read(data[: len(data) // 2])) / 16_000 < 4.5


@pytest.mark.parametrize(
    ("format", "codec"),
    [
        ("ogg", "libopus"),
        ("ogg", "flac"),
        ("wav", "pcm_s16le"),
        ("flac", "flac"),
        ("webm", "libopus"),
        ("mp4", "aac"),
        ("mpegts", "aac"),
        ("mp3", "libmp3lame"),
        ("aiff", "pcm_s16be"),
        ("w64", "pcm_s16le"),
        ("caf", "pcm_s16be"),
        ("au", "pcm_s16be"),
        ("flv", "aac"),
        ("asf", "aac"),
        ("wv", "wavpack"),
    ],
)
def test_files_that_were_joined_end_to_end_are_all_read(format, codec):
    mono = muxed(tone(2, 48_000), 48_000, format, codec)
    stereo = muxed(tone(3, 24_000), 24_000, format, codec, layout="stereo")
    assert len(read(mono + stereo + mono)) / 16_000 == pytest.approx(7, abs=0.4)


def test_a_piece_of_a_flac_that_kept_the_whole_one_s_header_is_no_damage():
    data = sound_file(tone(8), format="FLAC")
    with av.open(io.BytesIO(data)) as container:
        border = [packet.pos for packet in container.demux()][16]
    assert 3 < len(read(data[:border])) / 16_000 < 5


def test_chained_vorbis_is_read_across_a_change_of_rate_and_channels():
    mono = sound_file(tone(2), 16_000, "OGG", "VORBIS")
    stereo = sound_file(np.outer(tone(3, 44_100), [1, 1]), 44_100, "OGG", "VORBIS")
    assert_is_tone(read(mono + stereo)[32_000:], seconds=3)


@pytest.mark.parametrize(
    ("format", "codec"), [("mpegts", "aac"), ("flv", "aac"), ("matroska", "aac")]
)
@pytest.mark.parametrize("starts", [(0, 1, 2, 3, 10, 12), (4, 12), [*np.arange(8) * 1.4, 12]])
def test_sound_comes_when_a_player_would_play_it_in_every_container(format, codec, starts):
    samples = read(muxed(tone(1, 48_000), 48_000, format, codec, video=True, starts=starts))
    loud = np.flatnonzero(np.abs(samples) > 0.2) / 16_000
    onsets = loud[np.diff(loud, prepend=-1) > 0.2]
    assert (onsets[0], onsets[-1]) == pytest.approx((starts[0], 12), abs=0.1)


SPEAKERS = np.append(tone(1), np.zeros(16_000, "f4")), np.append(np.zeros(16_000, "f4"), tone(2))


def test_tracks_that_may_be_speakers_are_neither_dropped_nor_mixed_unasked():
    data = with_tracks((SPEAKERS[0], {}), (SPEAKERS[1], {"language": "eng"}))
    assert "1 'flac', 2 'eng flac', and does not say" in str(refusal(data))
    assert_is_tone(read(data, track="all"), seconds=3)
    assert read(data, track=2) == pytest.approx(SPEAKERS[1], abs=1e-3)
    assert refusal(data, track=3).code == "ambiguous_audio_track"


@pytest.mark.parametrize(
    ("first", "second", "heard"),
    [
        ({"language": "eng"}, {"language": "deu"}, 0),
        ({"language": "eng"}, {"language": "deu", "disposition": av.stream.Disposition.default}, 1),
        ({"disposition": av.stream.Disposition.comment}, {}, 1),
    ],
)
def test_of_tracks_that_are_marked_as_alternatives_the_main_one_is_heard(first, second, heard):
    data = with_tracks((SPEAKERS[0], first), (SPEAKERS[1], second))
    assert read(data) == pytest.approx(SPEAKERS[heard], abs=1e-3)


def test_a_stream_that_changes_its_rate_is_read_to_the_end():
    parts = [muxed(tone(2, rate), rate, "adts", "aac") for rate in (48_000, 32_000)]
    assert len(read(b"".join(parts))) / 16_000 == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("piped", [False, True])
def test_a_late_start_and_a_gap_in_a_video_s_sound_keep_their_time(piped):
    how = {"video": True, "starts": (1, 5), "piped": piped}
    data = muxed(tone(2, 48_000), 48_000, "matroska", "pcm_s16le", **how)
    loud = read(data)[: 7 * 16_000].reshape(7, -1).std(axis=1) > 0.1
    assert loud.tolist() == [False, True, True, False, False, True, True]


def test_a_sound_track_that_turns_into_a_picture_is_damage():
    data = muxed(tone(12), 16_000, "mpegts", "aac") + muxed(None, 0, "mpegts", None, video=True)
    assert refusal(data).code == "damaged_audio"
    assert_is_tone(read(data, allow_damaged=True), seconds=12.1)


def test_samples_that_are_not_numbers_become_silence():
    samples = tone()
    samples[100:103] = np.nan, np.inf, -np.inf
    assert_is_tone(read(sound_file(samples, subtype="FLOAT")))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (np.random.default_rng(0).bytes(20_000), "not audio"),
        (b"<html>404 Not Found</html>", "not audio"),
        (sound_file(tone(0)), "sound track is empty"),
        (sound_file(tone(), rate=5), "sample rate"),
        (muxed(None, 0, "mp4", None, video=True), "no sound track"),
    ],
    ids=["empty", "noise", "html", "header", "rate", "mute"],
)
def test_a_file_without_sound_is_refused_with_the_cause(data, cause):
    error = refusal(data)
    assert (error.status, error.param) == (400, "file")
    assert cause in str(error)


def test_a_playlist_opens_neither_a_file_nor_an_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(sound_file(tone()))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/other.wav"
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        for text in (
            "ffconcat version 1.0\nfile other.wav\n",
            *map(hls.format, ["other.wav", url]),
        ):
            (tmp_path / "list.m3u8").write_text(text)
            with (tmp_path / "list.m3u8").open("rb") as file, pytest.raises(RequestError):
                next(AudioFile(file).decode())  # in this process, whose folder has the file
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(("format", "codec"), [("wav", "pcm_s16le"), ("webm", "libopus")])
def test_too_long_a_recording_is_refused_before_any_is_decoded(format, codec):
    data = muxed(tone(5), 16_000, format, codec, piped=True)
    with pytest.raises(RequestError, match="max-upload-seconds") as caught:
        next(AudioFile(io.BytesIO(data), max_seconds=4).blocks())
    assert caught.value.status == 413


def test_a_file_is_read_as_it_is_needed():
    file = io.BytesIO(sound_file(tone(300)))
    blocks = AudioFile(file).blocks()
    assert len(next(blocks)) == BLOCK
    assert file.tell() < len(file.getvalue()) / 4


SEEDS = [
    muxed(tone(0.3), 16_000, format, codec)
    for format, codec in [
        ("wav", "pcm_s16le"),
        ("mp4", "aac"),
        ("webm", "libopus"),
        ("ogg", "flac"),
    ]
]


@given(st.sampled_from(SEEDS), st.dictionaries(st.integers(-700, 700), st.integers(0, 255)))
def test_a_damaged_file_gives_sound_or_a_refusal(seed, damage):
    data = bytearray(seed)
    for at, byte in damage.items():
        data[at] = byte
    try:
        assert np.isfinite(read(bytes(data), max_seconds=60)).all()
    except RequestError as error:
        assert error.param == "file"


@pytest.mark.parametrize(
    "array",
    [
        tone(rate=44_100).astype(np.float64),
        (tone(rate=44_100) * 32_767).astype(np.int16),
        (tone(rate=44_100) * 127 + 128).astype(np.uint8),
        np.outer(tone(rate=44_100), [1, 1]),
        np.outer([1, -1], tone(rate=44_100)),
    ],
)
def test_an_array_of_any_type_and_shape_is_read(array):
    assert_is_tone(np.concatenate(list(AudioArray(array, 44_100).blocks())))


def test_every_real_container_is_read_whole():
    for line in support.corpus("container"):
        seconds = len(read(line["path"].read_bytes())) / 16_000
        # A video's sound may start after its picture, which adds silence.
        assert -0.02 < seconds - line["seconds"] < 0.5, line["path"].name
