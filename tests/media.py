"""Recordings for the tests of uploads, made as real programs make them."""

import io
import struct

import av
import numpy as np
import soundfile


class Pipe(io.RawIOBase):
    """Cannot seek, so a muxer never goes back to write sizes or a duration."""

    def __init__(self):
        self.data = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)


def sound_file(samples, rate=16_000, format="WAV", subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=format, subtype=subtype)
    return file.getvalue()


def muxed(
    samples,
    rate,
    format,
    codec,
    *,
    piped=False,
    video=False,
    starts=(0,),
    layout="mono",
    path=None,
    **options,
):
    """`samples`, once at each of `starts` seconds. With no codec there is no sound track."""
    file = Pipe() if piped else io.BytesIO()
    with av.open(str(path) if path else file, "w", format, options) as container:
        pictures = video and container.add_stream(
            "flv" if format == "flv" else "mpeg4", rate=1, width=32, height=32
        )
        sound = codec and container.add_stream(codec, rate=rate, layout=layout)
        if pictures:
            black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            container.mux(pictures.encode(black) + pictures.encode())
        for start in starts if sound else ():
            for at in range(0, len(samples), 960):
                frame = av.AudioFrame.from_ndarray(samples[None, at : at + 960], "flt", "mono")
                frame.rate, frame.pts = rate, round(start * rate) + at
                container.mux(sound.encode(frame))
        if sound:
            container.mux(sound.encode())
    return path.read_bytes() if path else bytes(file.data) if piped else file.getvalue()


def with_tracks(*tracks):
    """Matroska. Each track is its samples at 16 kHz, and the attributes of its stream."""
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as container:
        streams = [container.add_stream("flac", rate=16_000, layout="mono") for _ in tracks]
        for stream, (_, marks) in zip(streams, tracks, strict=True):
            stream.metadata["language"] = marks.get("language", "und")
            stream.disposition = marks.get("disposition", 0)
        for stream, (samples, _) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.rate, frame.pts = 16_000, 0
            container.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def tune(seconds, rate=16_000):
    """Four plucked notes, over and over."""
    time = np.arange(rate // 2) / rate
    notes = [
        sum(np.sin(2 * np.pi * pitch * k * time) / k for k in (1, 2, 3)) * np.exp(-4 * time)
        for pitch in (262, 330, 392, 523)
    ]
    return 0.2 * np.resize(np.concatenate(notes), round(seconds * rate)).astype(np.float32)


def with_a_huge_index(count=30_000_000):
    """An MP4 of 2 kB that states so many packets. FFmpeg takes a gigabyte to list them."""
    data = bytearray(muxed(tune(0.1), 16_000, "mp4", "aac"))
    struct.pack_into(">II", data, data.find(b"stsz") + 8, 1, count)
    struct.pack_into(">I", data, data.find(b"stsc") + 16, count)
    struct.pack_into(">I", data, data.find(b"stts") + 12, count)
    return bytes(data)
