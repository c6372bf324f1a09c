import asyncio
import tempfile

from hypothesis import given
from hypothesis import strategies as st

from antiphon.realtime.frames import Frames, FrameSpool

MIB = 2**20


async def fits(frames, size):
    waiting = asyncio.ensure_future(frames.fit_in_memory(size))
    await asyncio.sleep(0)
    return not waiting.cancel()


@given(st.lists(st.sampled_from([0, 0, 10, 300_000, 5 * MIB]), max_size=25))
def test_frames_come_out_as_they_went_in_and_leave_the_spool_empty(actions):
    async def play():
        spool, expected = FrameSpool(2**30), []
        frames = Frames(spool)
        for number, size in enumerate(actions):
            if size:
                expected.append(f"{number:<{size}}")
                frames.put(expected[-1])
                await fits(frames, MIB)
            elif expected:
                assert await frames.get() == expected.pop(0)
        assert frames.added - frames.taken == len(expected)
        frames.close()
        assert spool.used == 0

    asyncio.run(play())


async def test_one_session_takes_an_eighth_of_the_spool_and_then_waits_for_its_reader():
    frames = Frames(spool := FrameSpool(80 * MIB))
    while await fits(frames, 4 * MIB):
        frames.put("x" * MIB)
    assert 0 < spool.used <= 10 * MIB and frames.size < 16 * MIB
    await frames.get()
    assert await fits(frames, 4 * MIB)
    frames.close()


async def test_a_full_disk_makes_the_sender_wait_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: SIM115, PTH123
    frames = Frames(spool := FrameSpool(2**30))
    frames.put("x" * 100)
    assert not await fits(frames, 10) and not spool.used
    assert await frames.get() == "x" * 100
