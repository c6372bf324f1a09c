"""Builds a grammar in a process that can be lost.

llguidance recurses as deep as a grammar nests, and a short regex can keep it busy for minutes.
On the engine's thread the first would end the server, and the second would stall every caller.
"""

import re
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable

import llguidance

CPU_SECONDS = 1.0
_STACK_BYTES = 2**20  # well under that of the threads that build the grammar afterwards


def danger(grammar: str, token_names: Iterable[str]) -> str | None:
    """Why `grammar` must not be built in this process, if it must not."""
    # The trial's vocabulary is just bytes, so one token stands in for any that a grammar names.
    tokens = "|".join([r"<\[[-,^\d]+\]>", *map(re.escape, token_names)])
    grammar = re.sub(tokens, "<[256]>", grammar)
    trial = subprocess.run(
        [sys.executable, "-P", __file__],
        input=grammar.encode(errors="replace"),
        capture_output=True,
    )
    if trial.returncode == -signal.SIGPROF:
        return f"it takes more than {CPU_SECONDS:g} s to build"
    if trial.returncode < 0:
        return "it is too large or nested too deeply"
    trial.check_returncode()
    return None


def _build(grammar: str) -> None:
    """Mere errors are left for the real tokenizer to find."""
    llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0).compute_bitmask()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # counts work, so a busy machine is no matter
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_build, args=[sys.stdin.buffer.read().decode()]).start()
