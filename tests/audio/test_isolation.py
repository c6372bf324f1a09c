"""What FFmpeg does with a hostile container costs only that caller's request."""

import contextlib
import io
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from antiphon.audio.files import AudioFile
from antiphon.audio.streams import ContainerStream, decode_container
from antiphon.errors import RequestError
from tests.media import muxed, sound_file, tune, with_a_huge_index

# In a process of its own, whose peak memory is not that of earlier tests.
READ = """
import asyncio, contextlib, io, pathlib, sys
from antiphon.audio import files, streams
from antiphon.errors import RequestError

async def live():
    stream = streams.ContainerStream()
    return [block for piece in (data, b"") async for block in stream.push(piece)]

data = sys.stdin.buffer.read()
audio = files.AudioFile(io.BytesIO(data))
for read in (audio.channels, lambda: list(audio.blocks()), lambda: asyncio.run(live())):
    with contextlib.suppress(RequestError):
        read()
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def crash_the_forks():
    for server in psutil.Process().children():
        if "antiphon.audio" in " ".join(server.cmdline()):
            for fork in server.children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    fork.send_signal(signal.SIGSEGV)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_small_file_that_states_a_huge_index_takes_none_of_the_server_s_memory():
    kilobytes = subprocess.check_output([sys.executable, "-c", READ], input=with_a_huge_index())
    assert int(kilobytes) < 300_000


def test_a_crash_in_mid_file_is_a_refusal_and_not_a_shorter_recording():
    audio = AudioFile(io.BytesIO(sound_file(tune(60))), allow_damaged=True)
    blocks = audio.blocks()
    next(blocks)
    crash_the_forks()
    with pytest.raises(RequestError, match="cannot be decoded") as refusal:
        list(blocks)
    assert (refusal.value.status, refusal.value.param) == (400, "file")
    assert sum(map(len, audio.blocks())) == audio.seconds * 16_000 == 60 * 16_000


async def test_a_crash_in_mid_stream_is_a_refusal():
    data, stream = sound_file(tune(4)), ContainerStream()
    assert [block async for block in stream.push(data[:80_000])]
    crash_the_forks()
    with pytest.raises(RequestError, match="cannot be decoded"):
        _ = [block async for block in stream.push(data[80_000:])]


async def test_a_stream_s_fork_gives_the_same_samples_as_this_process():
    data, stream = muxed(tune(2, 48_000), 48_000, "webm", "libopus", piped=True), ContainerStream()
    pieces = [*(data[at : at + 999] for at in range(0, len(data), 999)), b""]
    forked = [block for piece in pieces async for block in stream.push(piece)]
    here = [block for blocks in decode_container(io.BytesIO(data).read) for block in blocks]
    assert np.array_equal(np.concatenate(forked), np.concatenate(here))
    with pytest.raises(RequestError, match="known container"):
        list(decode_container(io.BytesIO(b"no sound" * 99).read))
