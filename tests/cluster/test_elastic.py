"""The number of replicas changes while callers go on."""

import asyncio
import contextlib
import signal
import threading

import pytest
from websockets.exceptions import ConnectionClosed

from tests import support, training
from tests.cluster.ray_node import ray_workers, serve, until
from tests.cluster.test_replicas import REPLICA, SESSIONS, assert_all_serve, by_replica
from tests.realtime.wire import session
from tests.training import PROMPT, Admin, small_llama

TEXT = {"output_modalities": ["text"], "max_output_tokens": 4}


@contextlib.contextmanager
def steady_load(server):
    statuses, over = [], threading.Event()

    def ask():
        with Admin(base_url=server.url, timeout=120) as http:
            while not over.wait(0.1):
                statuses.append(None)  # until it is answered
                statuses[-1] = http.post("/v1/completions", json={"prompt": PROMPT}).status_code

    (thread := threading.Thread(target=ask)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
    assert set(statuses) == {200}


async def test_replicas_come_and_go_under_load_and_nobody_is_lost(ray_address, folders):
    training.save_adapter(folders / "elastic", 1)
    flags = [*support.NO_MODELS, "--chat-model", folders / "seed-0", "--enable-elastic-ep"]
    flags += ["--ray-address", ray_address, "--replica-cpus", 1, "--drain-seconds", 1]
    flags += ["--enable-controls", "--enable-lora", "--weights-dir", folders]
    async with contextlib.AsyncExitStack() as stack:
        server = stack.enter_context(serve(*flags))
        admin = stack.enter_context(Admin(base_url=server.url, timeout=300))

        def scale(size, **more):
            return admin.post("/scale_elastic_ep", json={"new_data_parallel_size": size, **more})

        def is_scaling():
            return admin.do("/is_scaling_elastic_ep")["is_scaling_elastic_ep"]

        async def talk(within):
            opening = session(server, "?model=gpt-realtime", settings=TEXT, ping_interval=None)
            return await within.enter_async_context(opening)

        admin.do("/start_weight_update")
        admin.do("/update_weights", update_info={"path": "seed-1"})
        admin.do("/finish_weight_update")
        admin.post("/v1/load_lora_adapter", json={"lora_name": "tuned", "lora_path": "elastic"})
        assert "--elastic-ep-max-dp-size" in scale(3).text and not is_scaling()

        with steady_load(server):
            assert scale(2).json() == {"message": "Scaled to 2 data parallel engines"}
            assert admin.get("/get_world_size").json() == {"world_size": 2} and not is_scaling()
            assert_all_serve(admin, small_llama(1))
            body = {"model": "tuned", "prompt": PROMPT, "temperature": 0}
            assert (
                len({admin.do("/v1/completions", **body)["choices"][0]["text"] for _ in range(12)})
                == 1
            )

            async with contextlib.AsyncExitStack() as crowd:
                clients = []
                while not clients or not all(by_replica(admin, SESSIONS).values()):
                    clients.append(await talk(crowd))
                assert scale(1, drain_timeout=4).status_code == 408 and is_scaling()
                for client in clients:  # well after --drain-seconds
                    assert (await client.ask("Hi"))[-1]["response"]["usage"]["output_tokens"]
            assert scale(1).status_code == 200
            until(lambda: not is_scaling() and len(ray_workers(REPLICA)) == 1)

        # The end of the whole server still waits no longer than its drain.
        last = await talk(stack)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionClosed):
            await asyncio.wait_for(last.until("error"), 60)
        assert await asyncio.to_thread(server.process.wait, 60) == 0
