"""Two replicas behind Serve's proxy, through the same routes as one server."""

import asyncio
import contextlib
import io
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
import soundfile
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed

from antiphon import weight_checksums
from tests import support, training
from tests.cluster.ray_node import ray_workers, serve, until
from tests.realtime.wire import COMPLETED, listening, session, turn
from tests.training import PROMPT, Admin, announce, meanwhile, small_llama

FOX = "The quick brown fox jumps over the lazy dog."
MANUAL = listening(turn_detection=None, transcription={"language": "en"})
QUERY = "?intent=transcription"
REPLICA = "ServeReplica:antiphon:Antiphon"
SESSIONS = "vllm:websocket_connections_active"
ENDLESS = {"prompt": PROMPT, "max_tokens": 16_000, "ignore_eos": True}
MANY = 12  # requests, among which both replicas get some, but for once in 2,000 times


@pytest.fixture(scope="module")
def adapter(folders):
    return training.save_adapter(folders / "adapter", 1)


@pytest.fixture(scope="module")
def server(ray_address, folders):
    with serve(
        *("--data-parallel-size", 2, "--replica-cpus", 1, "--ray-address", ray_address),
        *("--speech-model", support.SPEECH_MODEL, "--chat-model", folders / "seed-0"),
        *("--voice", "none", "--enable-controls", "--enable-lora", "--weights-dir", folders),
        *("--weight-staging-dir", folders / "staged", "--seed", 0),
        *("--drain-seconds", 15),
    ) as running:
        yield running


@pytest.fixture
def admin(server):
    with Admin(base_url=server.url, timeout=120) as http:
        yield http


def by_replica(admin, name):
    totals = {}
    for family in text_string_to_metric_families(admin.get("/metrics").text):
        for sample in family.samples:
            if sample.name == name:
                rank = sample.labels["engine"]
                totals[rank] = totals.get(rank, 0) + sample.value
    return totals


def assert_all_serve(admin, model, name=None):
    for _ in range(MANY):
        body = {"prompt": PROMPT, "max_tokens": 4, "logprobs": 0, "return_token_ids": True}
        [choice] = admin.do("/v1/completions", **body, model=name, temperature=0)["choices"]
        expected = training.logprobs(model, PROMPT, choice["token_ids"])
        assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=1e-3)


async def transcript(client):
    await client.append(turn(FOX))
    await client.send("input_audio_buffer.commit")
    return support.words((await client.until(COMPLETED))[-1]["transcript"])


async def sessions_on_both(stack, server, admin):
    clients = []
    while len(clients) < 4 or not all(by_replica(admin, SESSIONS).values()):
        clients.append(await stack.enter_async_context(session(server, QUERY, settings=MANUAL)))
    return clients


def test_replicas_that_share_a_seed_do_not_draw_alike(admin):
    body = {"prompt": PROMPT, "max_tokens": 16, "ignore_eos": True, "return_token_ids": True}
    drawn = [admin.do("/v1/completions", **body)["choices"][0]["token_ids"] for _ in range(MANY)]
    assert len(set(map(tuple, drawn))) == MANY


def test_uploads_and_chat_stream_through_the_proxy(client, admin):
    file = io.BytesIO()
    soundfile.write(file, support.speak(FOX), 16_000, format="wav")
    events = client.audio.transcriptions.create(model="whisper-1", file=file, stream=True)
    assert support.words([*events][-1].text) == support.words(FOX)

    # The stream has no end, so its first chunk proves that nothing is held back.
    with admin.stream("POST", "/v1/completions", json=ENDLESS | {"stream": True}) as reply:
        assert next(reply.iter_lines()).startswith("data: ")
        assert len(reply.headers.get_list("x-request-id")) == 1
    until(lambda: not any(by_replica(admin, "vllm:num_requests_running").values()), 5)
    assert "<title>" in admin.get("/").text


async def test_sessions_are_spread_and_each_stays_with_its_replica(server, admin):
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(8):
            client = await stack.enter_async_context(session(server, QUERY, settings=MANUAL))
        counts = by_replica(admin, SESSIONS)
        assert counts.keys() == {"0", "1"} and sum(counts.values()) == 8
        assert min(counts.values()) >= 3
        assert await transcript(client) == await transcript(client) == support.words(FOX)


async def test_a_session_that_sends_many_windows_at_once_is_heard_to_its_end(server):
    async with session(server, QUERY, settings=MANUAL) as client:
        for _ in range(20):
            await client.append(turn(FOX))
            await client.send("input_audio_buffer.clear")
        assert await transcript(client) == support.words(FOX)


async def test_a_client_secret_opens_a_session_on_any_replica(server, admin):
    secret = admin.do("/v1/realtime/client_secrets", session={"instructions": "Be brief."})["value"]
    for _ in range(MANY):
        headers = {"authorization": f"Bearer {secret}"}
        async with session(server, additional_headers=headers) as client:
            assert client.greeting["session"]["instructions"] == "Be brief."


def test_responses_work_and_say_that_none_is_stored(client):
    ask = {"model": "gpt-4o", "input": "Hi", "max_output_tokens": 16}
    response = client.responses.create(**ask)
    assert response.usage.output_tokens and response.model_extra["store"] is False
    for more in ({"store": True}, {"background": True}, {"previous_response_id": response.id}):
        with pytest.raises(openai.BadRequestError, match="stores no responses"):
            client.responses.create(**ask, **more)
    with pytest.raises(openai.BadRequestError, match="stores no responses"):
        client.responses.retrieve(response.id)


def test_the_world_and_its_checksums_take_in_every_replica(admin):
    assert admin.get("/get_world_size").json() == {"world_size": 2}
    assert admin.get("/get_world_size?include_dp=false").json() == {"world_size": 1}
    assert admin.checksums() == weight_checksums(small_llama(0).state_dict(), data_parallel_size=2)
    assert admin.refusal("/pause", mode="nap") == (
        400,
        "mode cannot be 'nap'; choose from abort, wait, keep.",
    )


def test_abort_pause_and_sleep_reach_every_replica(admin):
    def running():
        return by_replica(admin, "vllm:num_requests_running")

    with ThreadPoolExecutor(MANY) as threads:
        replies = []
        while len(replies) < 4 or not all(running().values()):
            id = str(len(replies))
            replies.append(threads.submit(admin.do, "/v1/completions", **ENDLESS, request_id=id))
            until(lambda: sum(running().values()) == len(replies))
        assert admin.do("/abort_requests", request_ids=["0", "1", "2"])["aborted"] == 3
        admin.do("/pause", mode="abort")
        assert {reply.result()["choices"][0]["finish_reason"] for reply in replies} == {"abort"}

        admin.do("/sleep", level=2)
        replies = [threads.submit(admin.do, "/v1/completions", prompt=PROMPT) for _ in range(6)]
        until(lambda: sum(by_replica(admin, "vllm:num_requests_waiting").values()) == 6)
        assert admin.get("/metrics").text.count('sleep_state="discard_all"} 1.0') == 4
        admin.do("/wake_up")
        assert all(reply.result()["choices"] for reply in replies)
    assert_all_serve(admin, small_llama(0))


def test_an_adapter_is_loaded_and_unloaded_everywhere(admin, adapter):
    admin.do("/v1/load_lora_adapter", lora_name="tuned", lora_path="adapter")
    assert_all_serve(admin, adapter, "tuned")
    admin.do("/v1/unload_lora_adapter", lora_name="tuned")
    for _ in range(MANY):
        assert admin.refusal("/v1/completions", model="tuned", prompt="a")[0] == 404


def test_a_trainer_broadcasts_to_as_many_ranks_as_the_world_has(admin):
    trained, path = small_llama(2), "/init_weight_transfer_engine"
    trainer = training.Trainer(lambda info: admin.do(path, init_info=info), world_size=3)
    tensors = trained.state_dict()
    admin.do("/start_weight_update")
    meanwhile(
        lambda: admin.do("/update_weights", update_info=announce(tensors)),
        lambda: trainer.broadcast(tensors.values()),
    )
    admin.do("/finish_weight_update", weight_version="broadcast")
    admin.do("/shutdown_weight_transfer_engine")
    assert admin.checksums() == weight_checksums(tensors, data_parallel_size=2)
    assert_all_serve(admin, trained)


async def test_a_killed_replica_closes_its_own_sessions_and_no_others(server, admin):
    async def outcome(client):
        with contextlib.suppress(ConnectionClosed):
            return await asyncio.wait_for(transcript(client), 30)

    async with contextlib.AsyncExitStack() as stack:
        clients = await sessions_on_both(stack, server, admin)
        counts = by_replica(admin, SESSIONS)
        ray_workers(REPLICA)[0].kill()
        heard = await asyncio.gather(*map(outcome, clients))
    assert heard.count(None) in counts.values()
    assert heard.count(support.words(FOX)) == len(clients) - heard.count(None)
    assert all(admin.do("/v1/completions", prompt="a")["choices"] for _ in range(MANY))


def test_its_replacement_takes_on_the_weights_the_adapters_and_the_pause(admin, folders, adapter):
    admin.push(folders / "seed-1", weight_version="later")
    admin.do("/v1/load_lora_adapter", lora_name="kept", lora_path="adapter")
    admin.do("/pause")
    until(lambda: admin.get("/get_world_size").json()["world_size"] == 2)
    # The elder goes too, so that all who remain have had to catch up.
    elder = min(ray_workers(REPLICA), key=lambda process: process.create_time())
    elder.kill()
    until(lambda: admin.get("/get_world_size").json()["world_size"] == 1)
    until(lambda: admin.get("/get_world_size").json()["world_size"] == 2)

    trained = small_llama(1)
    assert admin.checksums() == weight_checksums(trained.state_dict(), data_parallel_size=2)
    with ThreadPoolExecutor(64) as threads:
        replies, waiting = [], {}
        while not (waiting and all(waiting.values())):
            replies.append(threads.submit(admin.do, "/v1/completions", prompt="a", model="kept"))
            time.sleep(0.3)
            waiting = by_replica(admin, "vllm:num_requests_waiting")
        assert not any(reply.done() for reply in replies)
        admin.do("/resume")
        versions = {r.result()["choices"][0]["weight_versions"][0]["version"] for r in replies}
    assert versions == {"later"}
    assert_all_serve(admin, trained)


def test_serving_and_the_state_outlive_the_coordinator(admin, folders):
    [coordinator] = ray_workers("Coordinator")
    coordinator.kill()
    assert_all_serve(admin, small_llama(1))
    assert until(lambda: admin.get("/get_world_size").json().get("world_size")) == 2
    assert admin.get("/weight_info").json() == {"weight_version": "later"}
    assert "kept" in admin.get("/v1/models").text
    admin.push(folders / "seed-0")
    assert admin.get("/weight_info").json() == {"weight_version": "3"}


async def test_sigterm_lets_an_open_session_go_on_and_gives_its_last_final_and_leaves_nothing(
    server, folders
):
    async with (
        session(server, QUERY, settings=MANUAL) as client,
        httpx.AsyncClient(base_url=server.url, timeout=120) as http,
    ):
        endless = ENDLESS | {"stream": True, "n": 8}
        request = http.build_request("POST", "/v1/completions", json=endless)
        streamed = asyncio.create_task((await http.send(request, stream=True)).aread())
        server.process.send_signal(signal.SIGTERM)
        await asyncio.sleep(3)
        assert await transcript(client) == support.words(FOX)
        await client.append(turn(FOX, pause=0))  # and is never committed
        last = (await client.until(COMPLETED))[-1]["transcript"]
        assert support.words(last) == support.words(FOX)
        *_, error, done = (await streamed).split(b"data: ")
        assert b"server_shutting_down" in error and b"DONE" in done
    assert "without Antiphon's controller_options" not in server.log
    assert server.process.wait(60) == 0
    assert not ray_workers(REPLICA) and not [*(folders / "staged").iterdir()]
    until(lambda: not ray_workers("ProxyActor"), 20)
