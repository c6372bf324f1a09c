"""Runs talk.py with stand-ins for SoX's recorder and player."""

import os
import subprocess
import sys

from antiphon.audio import pcm
from tests import support

_HAS_PLAYED = "[ \"$(tr -d '\\0' < played | wc -c)\" -gt 20000 ]"


def talk(server, folder, speech, *arguments, greets=False):
    """Return what is printed and played. The caller hangs up once the player has had a sound.

    If the agent `greets`, the caller speaks only then, and stays until the agent hangs up.
    """
    (folder / "heard").write_bytes(pcm.encode(speech))
    (folder / "played").touch()
    pause = "do head -c 4800 /dev/zero || exit; sleep 0.1; done"
    wait = f"until {_HAS_PLAYED}; {pause}"
    record = f"{wait}; cat heard; while true; {pause}" if greets else f"cat heard; {wait}"
    scripts = {"rec": record, "play": "exec cat > played"}
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    env = {"OPENAI_BASE_URL": f"{server.url}/v1", "PATH": f"{folder}:{os.environ['PATH']}"}
    command = [sys.executable, support.ROOT / "examples/talk.py", *arguments]
    done = subprocess.run(
        command, capture_output=True, cwd=folder, env=os.environ | env, timeout=200, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, pcm.decode((folder / "played").read_bytes()[:2_000_000])
