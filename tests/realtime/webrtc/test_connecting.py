"""Offers of other shapes than OpenAI's clients make, and callers whose address changes."""

import asyncio
import itertools
import re

import httpx
import pytest
from aioice import stun
from aioice.ice import StunProtocol

from tests import fakes, support
from tests.realtime.caller import CALLS, caller, calling, eventually


@pytest.fixture(scope="module")
def url():
    with support.serve(*support.NO_MODELS) as running:
        yield running.url
        assert "Traceback" not in running.log


async def answer_to(url, offer):
    async with httpx.AsyncClient(timeout=60) as http:
        reply = await http.post(url + CALLS, content=offer)
    assert reply.status_code == 201, reply.text
    return reply.text


async def more_sound(call):
    count = len(call.sounds)
    await eventually(lambda: len(call.sounds) > count + 10, 20)


@pytest.mark.parametrize("video", [False, True])
async def test_an_offer_without_mids_gets_an_answer_without_them_and_connects(url, video):
    async with caller(channel=False) as call:
        if video:
            call.peer.addTransceiver("video")
        answer = await answer_to(url, re.sub("a=(mid|group):.*\n", "", await call.offer()))
        assert "a=mid" not in answer and "BUNDLE" not in answer
        mids = itertools.count()  # aiortc itself needs them
        await call.take(re.sub("m=.*\n", lambda m: f"{m[0]}a=mid:{next(mids)}\r\n", answer))
        await more_sound(call)


async def test_sections_without_mids_take_the_names_in_their_bundle(url):
    async with caller() as call:
        await call.dial(url, offer=re.sub("a=mid:.*\n", "", await call.offer()))
        await call.until("session.created")
        await more_sound(call)


@pytest.mark.parametrize("videos", [1, 2])
async def test_an_offer_with_video_loses_only_its_video(url, videos):
    async with caller() as call:
        for _ in range(videos):
            call.peer.addTransceiver("video")
        await call.dial(url)
        await call.until("session.created")
        await more_sound(call)
    assert re.findall(r"m=video (\d+)", call.answer) == ["0"] * videos


@pytest.mark.parametrize("codec", ["VP8", "unknown"])
async def test_video_that_leads_the_bundle_carries_nothing_whatever_its_codec(url, codec):
    async with caller() as call:
        call.peer.addTransceiver("video")
        offer = (await call.offer()).replace("BUNDLE 0 1", "BUNDLE 1 0")
    offer = re.sub("VP8|H264", codec, offer)
    [video] = re.findall(r"(?s)m=video.*?(?=\nm=|\Z)", answer := await answer_to(url, offer))
    assert "a=inactive" in video and re.search(r"m=audio [1-9]", answer)


async def test_no_missing_line_of_an_offer_is_a_server_error(caplog):
    async with caller() as call:
        call.peer.addTransceiver("video")
        offer = await call.offer()
    kinds = dict.fromkeys(re.findall(r"^(?:a=[\w-]+(?::\d\b)?|\w=\w*)", offer, re.MULTILINE))
    with fakes.client(webrtc_host="127.0.0.1") as http:
        for kind in [*kinds, "a=mid"]:
            reply = http.post(CALLS, content=re.sub(f"(?m)^{kind}.*\n", "", offer))
            assert reply.status_code in (201, 400), kind
            if reply.status_code == 201:
                assert http.post(f"{reply.headers['location']}/hangup").status_code == 200
    assert not [record for record in caplog.records if record.exc_info]


class Path(StunProtocol):
    """Another address of the caller's. It counts the packets that are not STUN's."""

    packets = 0

    @classmethod
    async def of(cls, call):
        ice = call.peer.getSenders()[0].transport.transport._connection
        ice._query_consent_task.cancel()  # the test decides when the caller checks
        _, path = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: cls(ice), local_addr=("127.0.0.1", 0)
        )
        path.pair = ice._nominated[1]
        path.local_candidate = path.pair.local_candidate
        ice._protocols.append(path)
        return path

    def datagram_received(self, data, addr):
        self.packets += data[0] > 3
        super().datagram_received(data, addr)

    async def check(self, password=None):
        request = self.receiver.build_request(self.pair, nominate=False)
        key = (password or self.receiver.remote_password).encode()
        await self.request(request, self.pair.remote_addr, key, retransmissions=2)


async def test_sound_follows_a_caller_to_a_new_address_once_it_has_checked_from_there(url):
    async with calling(url) as call:
        path = await Path.of(call)
        first, path.pair.protocol = path.pair.protocol, path  # the caller now sends from there
        with pytest.raises(stun.TransactionError):
            await path.check("not the answer's password")
        await asyncio.sleep(0.5)
        assert not path.packets

        await path.check()
        await eventually(lambda: path.packets, 20)
        await more_sound(call)
        call.send("session.update", session={"type": "realtime"})
        await call.until("session.updated")

        path.pair.protocol = first
        await more_sound(call)


async def test_a_spare_path_that_is_only_checked_gets_no_sound(url):
    """Browsers keep checking the paths that they do not use."""
    async with calling(url) as call:
        path = await Path.of(call)
        for _ in range(2):
            await path.check()
            await more_sound(call)
        assert not path.packets


async def test_an_address_that_does_not_answer_the_server_s_check_gets_no_sound(url):
    """A copy of the caller's check is not enough, since anyone on its way could send that."""
    async with calling(url) as call:
        path = await Path.of(call)
        path.receiver._closing = True  # it answers no more checks
        await path.check()
        path.pair.protocol = path
        await asyncio.sleep(0.5)
        assert not path.packets
