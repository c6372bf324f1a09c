import base64

import openai

from tests.clients.fixtures import FORECAST, GREETING, STOPPED, speech

TOOL = {"type": "function", "name": "get_weather", "parameters": {"type": "object"}}


async def test_the_sdk_holds_a_conversation(antiphon):
    sdk = openai.AsyncOpenAI(
        api_key="unused", websocket_base_url=antiphon.socket_url.removesuffix("/realtime")
    )
    async with sdk, sdk.realtime.connect(model="gpt-realtime") as connection:

        async def say(text):
            for frame in speech(text):
                await connection.input_audio_buffer.append(audio=base64.b64encode(frame).decode())

        async def next_event(type):
            while (event := await connection.recv()).type != type:
                assert event.type != "error", event
            return event

        async def next_output():
            return (await next_event("response.done")).response.output[0]

        await connection.session.update(session={"type": "realtime", "tools": [TOOL]})
        await say("Good morning to you.")
        assert (await next_output()).content[0].transcript == GREETING

        await say("Tell me the weather in Paris.")
        call = await next_output()
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
        await connection.conversation.item.create(item=result)
        await connection.response.create()
        assert (await next_output()).content[0].transcript == FORECAST

        await say("Please tell me a story.")
        story = await next_event("response.output_audio.delta")
        await connection.conversation.item.truncate(
            item_id=story.item_id, content_index=0, audio_end_ms=500
        )
        await say("That is enough for now.")
        assert (await next_output()).status == "incomplete"
        assert (await next_output()).content[0].transcript == STOPPED
    antiphon.check_interruption()
