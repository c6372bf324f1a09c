"""Debian's baresip on loopback, with files for a microphone, steered through its control port."""

import asyncio
import contextlib
import json
import shutil
import socket

import numpy as np
import soundfile

from tests import support
from tests.realtime.caller import eventually
from tests.realtime.telephony.phone import RATE, bound

CONFIG = """
sip_listen 127.0.0.1:0
net_interface 127.0.0.1
ctrl_tcp_listen 127.0.0.1:{port}
audio_source aufile,{folder}/0.wav
audio_player aubridge,speaker
audio_alert aubridge,alert
snd_path {folder}
module_path /usr/lib/baresip/modules
module g711.so
module aufile.so
module aubridge.so
module sndfile.so
module_tmp account.so
module_app menu.so
module_app ctrl_tcp.so
"""


def require(program):
    if not shutil.which(program):
        support.unavailable(f"needs {program}: apt-get install baresip-core sip-tester")


class Softphone:
    def __init__(self, folder):
        self.folder, self.events, self._files = folder, [], 0

    def record(self, samples):
        """Writes a file for the microphone. baresip would hang up at its end, so it is long."""
        path, self._files = self.folder / f"{self._files}.wav", self._files + 1
        soundfile.write(path, np.pad(samples, (RATE // 5, 300 * RATE)), RATE, "PCM_16")
        return path

    def command(self, name, params=""):
        text = json.dumps({"command": name, "params": params})
        self.writer.write(f"{len(text)}:{text},".encode())

    def say(self, text):
        self.command("ausrc", f"aufile,{self.record(support.speak(text, RATE))}")

    async def until(self, type):
        await eventually(lambda: any(each.get("type") == type for each in self.events))

    async def read(self, reader):
        with contextlib.suppress(EOFError, OSError):
            while True:
                size = int((await reader.readuntil(b":"))[:-1])
                self.events.append(json.loads((await reader.readexactly(size + 1))[:-1]))

    @property
    def heard(self):
        """What its decoder has given so far. The file's header is not yet complete."""
        data = b"".join(each.read_bytes()[44:] for each in self.folder.glob("*-dec.wav"))
        return np.frombuffer(data[: len(data) // 2 * 2], "<i2") / np.float32(32_768)


@contextlib.asynccontextmanager
async def softphone(folder):
    require("baresip")
    with bound(type=socket.SOCK_STREAM) as probe:
        port = probe.getsockname()[1]
    (folder / "config").write_text(CONFIG.format(folder=folder, port=port))
    (folder / "accounts").write_text("<sip:+15550123@127.0.0.1>;regint=0\n")
    made, log = Softphone(folder), folder / "baresip.log"
    made.record(support.silence(0, RATE))
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            "baresip",
            "-4",
            "-f",
            folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        async with asyncio.timeout(60):
            while True:
                with contextlib.suppress(ConnectionRefusedError):
                    reader, made.writer = await asyncio.open_connection("127.0.0.1", port)
                    break
                assert process.returncode is None, log.read_text()
                await asyncio.sleep(0.05)
        reading = asyncio.create_task(made.read(reader))
        with contextlib.closing(made.writer):
            yield made
        await reading
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        print(log.read_text())  # shown if the test fails
