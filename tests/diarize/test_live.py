import pytest

from tests import fakes, support
from tests.diarize.dialogue import dialogue, expected, runs
from tests.realtime import wire
from tests.realtime.wire import COMPLETED, RATE, listening, only

SEGMENT = "conversation.item.input_audio_transcription.segment"


async def heard(server, pause, **transcription):
    settings = listening(transcription={"language": "en", **transcription})
    async with wire.session(server, "?intent=transcription", settings=settings) as client:
        await client.append(dialogue(pause, RATE))
        await client.append(support.silence(1, RATE))
        return await client.caught_up()


@pytest.mark.parametrize(
    ("pause", "asked"), [(0, {"diarize": True}), (1, {"model": "gpt-4o-transcribe-diarize"})]
)
async def test_labels_hold_across_finals_and_split_one_that_has_no_pause(server, pause, asked):
    events, plain = await heard(server, pause, **asked), await heard(server, pause)
    segments, finals = only(events, SEGMENT), only(events, COMPLETED)
    assert runs((each["speaker"], each["text"]) for each in segments) == expected()
    assert (len(finals) < len(segments)) == (pause == 0)
    for final in finals:
        own = [each for each in segments if each["item_id"] == final["item_id"]]
        assert "".join(each["text"] for each in own) == final["transcript"]
        assert final["speaker"] in {each["speaker"] for each in own}
    assert not only(plain, SEGMENT)
    assert [f["transcript"] for f in finals] == [f["transcript"] for f in only(plain, COMPLETED)]


async def test_a_missing_model_is_reported_and_costs_no_word(tmp_path):
    settings = listening(transcription={"diarize": True})
    with fakes.serve("--segmentation-model", tmp_path) as server:
        async with wire.session(server, "?intent=transcription", settings=settings) as client:
            await client.append(fakes.tones(0.3, "lazy dog", 1, rate=RATE))
            assert "--segmentation-model" in (await client.until("error"))[-1]["error"]["message"]
            [final] = await client.until(COMPLETED)
            assert final["transcript"] == "lazy dog"
