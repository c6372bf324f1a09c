import asyncio
from types import SimpleNamespace

import pytest
from starlette.requests import ClientDisconnect, Request

from antiphon.server.endpoint import Endpoint, Nothing
from antiphon.server.routes.controls import lora, trainer


@pytest.mark.parametrize("like", [None, *trainer.routes[:1], *lora.routes])
async def test_a_hang_up_cancels_a_request_but_never_a_control(like):
    done = []

    async def answer(*_):
        await asyncio.sleep(0.01)
        done.append(True)

    async def nothing(*_):
        return Nothing()

    async def hang_up():
        return {"type": "http.disconnect"}

    route = Endpoint("POST /", answer, read=nothing, finishes=bool(like and like._finishes))
    app = SimpleNamespace(
        state=SimpleNamespace(runtime=SimpleNamespace(for_caller=id, accounts={"": None}))
    )
    [outcome] = await asyncio.gather(
        route.endpoint(Request({"type": "http", "app": app}, hang_up)), return_exceptions=True
    )
    assert bool(done) == bool(like) != isinstance(outcome, ClientDisconnect)
