import asyncio
import threading

import pytest

from antiphon.audio.streams import ContainerStream
from tests.media import sound_file
from tests.support import silence


@pytest.mark.parametrize("seconds", [0.1, 30])
async def test_a_container_that_is_closed_in_mid_push_ends_quietly(seconds, caplog):
    """The caller hangs up while the decoder's thread has a result that nobody will read."""
    before = set(threading.enumerate())
    stream = ContainerStream()
    [thread] = set(threading.enumerate()) - before
    pushing = asyncio.ensure_future(anext(stream.push(sound_file(silence(seconds)))))
    await asyncio.sleep(0)
    pushing.cancel()
    while stream._results.empty():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    stream.close()
    await asyncio.to_thread(thread.join, 60)
    assert not thread.is_alive() and not caplog.records
