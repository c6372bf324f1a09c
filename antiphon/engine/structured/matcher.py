"""Builds and matches each grammar in a fork of its own.

llguidance's limits do not bound it: it recurses as deep as a grammar nests, and one step of a
short regex can take minutes and gigabytes, at any point of the output.
"""

import functools
import weakref
from collections.abc import Sequence

from antiphon.engine.structured import matcher_fork
from antiphon.engine.structured.matcher_fork import MatcherState
from antiphon.isolation.fork_server import Fork, ForkDied, ForkServer
from antiphon.models.files.tokenizer_files import ParsedTokenizer

_CPU_SECONDS = 1.0  # for the build, and for each token
_MEMORY_BYTES = 2**28

OVER_LIMITS = (
    f"it is too large or nested too deeply, as it needs more than {_CPU_SECONDS:g} s of CPU time "
    f"for one token, or more than {_MEMORY_BYTES >> 20} MiB"
)

_servers = weakref.WeakValueDictionary[tuple[bytes, int, tuple[int, ...]], ForkServer]()


def matcher_server(
    tokenizer: ParsedTokenizer, vocab_size: int, end_tokens: Sequence[int]
) -> ForkServer:
    """Returns the server for a tokenizer. An engine and its front end share one."""
    size = max(vocab_size, tokenizer.backend.get_vocab_size())
    vocabulary = tokenizer.serialised, size, tuple(end_tokens)
    setup = functools.partial(matcher_fork.load, *vocabulary)
    server = ForkServer("llguidance", "import llguidance", _CPU_SECONDS, setup)
    return _servers.setdefault(vocabulary, server)


def read_vocabulary(server: ForkServer) -> tuple[Sequence[bytes], frozenset[int]]:
    """Returns each token's bytes, and the special tokens, which a grammar must name by id."""
    [vocabulary] = server.iterate(matcher_fork.vocabulary, _MEMORY_BYTES)
    return vocabulary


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
