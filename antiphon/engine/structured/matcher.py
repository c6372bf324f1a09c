"""Builds and matches each grammar in a fork of its own.

llguidance's limits do not bound it: it recurses as deep as a grammar nests, and one step of a
short regex can take minutes and gigabytes, at any point of the output.
"""

import copy
import functools
import weakref
from collections.abc import Sequence
from typing import Any

from antiphon.engine.structured import matcher_fork
from antiphon.engine.structured.matcher_fork import MatcherState
from antiphon.isolation.fork_server import Fork, ForkDied, ForkServer

_CPU_SECONDS = 1.0  # for the build, and for each token
_MEMORY_BYTES = 2**28

OVER_LIMITS = (
    f"it is too large or nested too deeply, as it needs more than {_CPU_SECONDS:g} s of CPU time "
    f"for one token, or more than {_MEMORY_BYTES >> 20} MiB"
)

_servers = weakref.WeakValueDictionary[tuple[str, int, tuple[int, ...]], ForkServer]()


def matcher_server(tokenizer: Any, vocab_size: int, end_tokens: Sequence[int]) -> ForkServer:
    """Returns the server for a tokenizer of transformers. An engine and its front end share one."""
    vocabulary = (
        _plain_backend(tokenizer).to_str(),
        max(vocab_size, len(tokenizer)),
        tuple(end_tokens),
    )
    setup = functools.partial(matcher_fork.load, *vocabulary)
    server = ForkServer("llguidance", "import llguidance", _CPU_SECONDS, setup)
    return _servers.setdefault(vocabulary, server)


def _plain_backend(tokenizer: Any) -> Any:
    """Returns the back end of a tokenizer of transformers, with no padding and no truncation."""
    backend = tokenizer.backend_tokenizer
    if backend.padding or backend.truncation:  # a copy holds the GIL for long
        backend = copy.copy(backend)
        backend.no_padding()
        backend.no_truncation()
    return backend


class Matcher:
    """One output's place in its grammar. Each `advance` is answered by one `receive`."""

    def __init__(self, server: ForkServer, grammar: str) -> None:
        self._server, self._grammar = server, grammar
        self._fork: Fork | None = None
        self.consumed = 0  # tokens

    def advance(self, tokens: Sequence[int] = ()) -> None:
        """Sends the next tokens without waiting."""
        self.consumed += len(tokens)
        if self._fork:
            self._fork.send(tokens)
        else:
            call = functools.partial(matcher_fork.match, self._grammar, tokens)
            self._fork = self._server.fork(call, _MEMORY_BYTES)

    def fileno(self) -> int:
        """Returns a descriptor that becomes readable when `receive` would not wait."""
        assert self._fork
        return self._fork.fileno()

    def receive(self) -> MatcherState:
        assert self._fork
        try:
            _, [state] = self._fork.receive()
        except ForkDied:
            return MatcherState(error=OVER_LIMITS)
        return state

    def close(self) -> None:
        if self._fork:
            self._fork.close()
