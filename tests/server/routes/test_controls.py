"""A trainer's routes and the adapters' routes, on a server that also hears live speech."""

import asyncio
import base64
import io
import json
import random
import socket

import httpx
import numpy as np
import psutil
import pytest
import safetensors.torch
import soundfile
import torch
from starlette.testclient import TestClient

from antiphon import create_app, weight_checksums
from antiphon.models.files import hub
from antiphon.server.routes.controls import lora
from antiphon.server.routes.controls.trainer import routes
from tests import support, training
from tests.chat.support import WEATHER, assistant, result, user
from tests.realtime.wire import COMPLETED, RATE, listening, session, turn
from tests.training import PROMPT, announce, meanwhile, small_llama

FOX = "The quick brown fox jumps over the lazy dog."
RAIN = "It will rain in the city tomorrow morning."
NORM = "model.norm.weight"
ENDLESS = 16_000  # tokens
USER, ADMIN = ({"authorization": f"Bearer {key}"} for key in ("user-secret", "admin-secret"))
MANUAL = listening(turn_detection=None, transcription={"language": "en"})


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The directory that the server may load from."""
    root = tmp_path_factory.mktemp("allowed")
    for seed in (0, 1):
        training.save(small_llama(seed), root / f"seed-{seed}")
    return root


@pytest.fixture(scope="module")
def adapter(folders):
    return training.save_adapter(folders / "adapter", 1)


@pytest.fixture(scope="module")
def server(folders, adapter):
    with support.serve(
        *("--speech-model", support.SPEECH_MODEL, "--chat-model", folders / "seed-0"),
        *("--voice", "none", "--api-key", "user-secret", "--admin-key", "admin-secret"),
        *("--enable-controls", "--weights-dir", folders, "--trainer-hosts", "127.0.0.1"),
        *("--enable-lora", "--lora-modules", f"first={folders / 'adapter'}"),
    ) as running:
        running.load = lambda: httpx.get(f"{running.url}/load", headers=USER).json()
        yield running


class Admin(training.Admin):
    def error_from(self, reference, **body):
        [choice] = self.do("/v1/completions", **rollout(8), **body)["choices"]
        expected = torch.tensor(training.logprobs(reference, PROMPT, choice["token_ids"]))
        return (torch.tensor(choice["logprobs"]["token_logprobs"]) - expected).abs().max()

    def transcription(self):
        wav = io.BytesIO()
        soundfile.write(wav, support.speak(FOX), 16_000, format="wav")
        form = {"language": "en", "response_format": "verbose_json"}
        return self.post("/v1/audio/transcriptions", files={"file": wav.getvalue()}, data=form)


@pytest.fixture
def admin(server):
    """Each test finds the server awake, idle, and with the weights of seed 0."""
    hooks = support.conforming(server.url, headers=ADMIN)
    with Admin(base_url=server.url, headers=ADMIN, timeout=200, event_hooks=hooks) as client:
        yield client
        client.do("/shutdown_weight_transfer_engine")
        client.do("/wake_up")
        client.push("seed-0")
        server.wait_until_idle()


def rollout(tokens):
    wanted = {"logprobs": 0, "return_token_ids": True, "ignore_eos": True}
    return {"prompt": PROMPT, "max_tokens": tokens, **wanted}


def background(call, *args, **kwargs):
    return asyncio.create_task(asyncio.to_thread(call, *args, **kwargs))


async def until_held(server, kind, count):
    while (load := server.load()["models"][kind])["running"] + load["waiting"] < count:  # noqa: ASYNC110
        await asyncio.sleep(0.02)


def live(server, settings=MANUAL):
    return session(server, "?intent=transcription", settings=settings, additional_headers=USER)


@pytest.mark.parametrize("key", [{}, USER])
def test_every_route_needs_the_admin_key(server, key):
    with httpx.Client(base_url=server.url, headers=key) as client:
        for route in routes + lora.routes:
            method = "GET" if "GET" in route.methods else "POST"
            assert client.request(method, route.path).status_code == 401, route.path


def test_the_routes_are_mounted_only_on_request_and_never_open_to_a_network():
    none = {"speech_model": "none", "chat_model": "none", "voice": "none"}
    with pytest.raises(ValueError, match="--admin-key or --api-key"):
        create_app(**none, enable_controls=True, host="0.0.0.0")
    with TestClient(create_app(**none)) as client:
        assert client.post("/pause").status_code == 404
        assert client.post("/v1/load_lora_adapter").status_code == 404
    with TestClient(create_app(**none, enable_controls=True, api_key="user-secret")) as client:
        assert client.post("/pause").status_code == 401
        assert client.post("/pause", headers=USER).json() == {"status": "paused"}
    with TestClient(create_app(**none, enable_controls=True), client=("192.0.2.1", 1)) as client:
        assert client.post("/pause").status_code == 403


def test_replies_are_vllms(admin):
    assert admin.post("/pause?mode=keep&clear_cache=false").json() == {"status": "paused"}
    assert admin.get("/is_paused").json() == {"is_paused": True}
    assert admin.get("/is_sleeping").json() == {"is_sleeping": True}
    assert admin.post("/resume").json() == {"status": "resumed"}
    assert admin.get("/get_world_size?include_dp=false").json() == {"world_size": 1}
    renamed = admin.do("/update_weight_version", new_version=7)
    assert renamed == {"success": True, "new_version": "7"}
    assert admin.get("/weight_info").json() == {"weight_version": "7"}
    assert admin.do("/reset_prefix_cache") == {"success": True}
    assert admin.do("/reset_encoder_cache") == ""
    assert admin.do("/collective_rpc", method="weight_layout")["results"][0][NORM] == [64]
    info = admin.get("/server_info?config_format=json")
    models = info.json()["vllm_config"]["models"]
    assert (models["chat"]["quantization"], models["speech"]["quantization"]) == ("none", "int8")
    assert "secret" not in info.text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/pause?mode=later", ""),
        ("/pause?clear_cache=perhaps", ""),
        ("/sleep?level=3", ""),
        ("/wake_up?tags=weights&tags=mind", ""),
        ("/abort_requests", "{"),
        ("/abort_requests", "[]"),
        ("/abort_requests", '{"request_ids": "one"}'),
        ("/weight_checker", '{"action": "compare"}'),
        ("/weight_checker", '{"action": "guess"}'),
        ("/collective_rpc", "{}"),
        ("/collective_rpc", '{"method": "zero_weights"}'),
        ("/init_weight_transfer_engine", '{"init_info": {"master_address": "127.0.0.1"}}'),
        ("/start_profile", ""),
    ],
)
def test_bad_input_is_a_400_and_changes_nothing(server, path, body):
    assert httpx.post(server.url + path, content=body, headers=ADMIN).status_code == 400
    assert httpx.get(f"{server.url}/is_paused", headers=ADMIN).json() == {"is_paused": False}


@pytest.mark.parametrize(
    "naming",
    [{"model": "speech"}, {"kwargs": {"model": "whisper-1"}}, {"args": [support.SPEECH_MODEL]}],
)
def test_an_rpc_finds_its_model_by_any_of_its_names(admin, naming):
    [layout] = admin.do("/collective_rpc", method="weight_layout", **naming)["results"]
    assert "model.encoder.conv1.weight" in layout


def test_compare_lists_keys_that_differ_or_that_one_side_lacks(admin):
    baseline = admin.checksums()
    first, second, *_ = baseline
    baseline |= {"a": "0", second: "0"}
    del baseline[first]
    answer = admin.do("/weight_checker", action="compare", baseline=baseline)
    assert answer == {"match": False, "mismatches": ["a", first, second]}


async def test_aborts_go_by_the_callers_ids_and_take_every_child(server, admin):
    mine, other = (
        background(admin.do, "/v1/completions", **rollout(ENDLESS), n=2, request_id=id)
        for id in ("mine", "other")
    )
    await until_held(server, "chat", 4)
    assert admin.do("/abort_requests", request_ids=["mine", "unknown"])["aborted"] == 1
    assert [choice["finish_reason"] for choice in (await mine)["choices"]] == ["abort"] * 2
    assert admin.post("/abort_requests").json() == {"status": "aborted", "aborted": 2}
    assert [choice["finish_reason"] for choice in (await other)["choices"]] == ["abort"] * 2


@pytest.mark.parametrize("ids", [["mine"], []])
async def test_a_chat_is_aborted_in_the_trial_that_follows_a_tool_s_result(server, admin, ids):
    messages = [user("Rain?"), assistant(get_weather="{}"), result("get_weather", "no")]
    admin.do("/pause", mode="keep")
    body = {"messages": messages, "tools": [WEATHER], "request_id": "mine"}
    chat = background(admin.do, "/v1/chat/completions", **body)
    await until_held(server, "chat", 1)
    assert admin.do("/abort_requests", request_ids=ids)["aborted"] == 1
    assert (await chat)["choices"][0]["finish_reason"] == "abort"


async def test_a_scoring_that_is_aborted_does_not_pass_for_a_whole_one(server, admin):
    admin.do("/pause")
    scoring = background(admin.do, "/v1/completions", **rollout(0), echo=True)
    await until_held(server, "chat", 1)
    admin.do("/abort_requests")
    assert (await scoring)["choices"][0]["finish_reason"] == "abort"


async def test_aborting_all_fails_an_upload_clearly_and_spares_a_session(server, admin):
    async with session(server, settings=MANUAL, additional_headers=USER) as client:
        admin.do("/pause")
        upload = background(admin.transcription)
        await until_held(server, "speech", 1)
        reply = asyncio.create_task(
            client.ask("Hi", output_modalities=["text"], max_output_tokens=4)
        )
        await until_held(server, "chat", 1)
        assert admin.do("/abort_requests")["aborted"] == 1
        assert (await upload).status_code == 503
        admin.do("/resume")
        assert (await reply)[-1]["response"]["status"] in ("completed", "incomplete")


async def test_turns_that_are_spoken_during_a_sleep_are_all_heard_after_it(server, admin):
    async with live(server, listening(transcription={"language": "en"})) as client:
        admin.do("/sleep")
        await client.append(np.concatenate([turn(FOX, pause=30), turn(RAIN)]), piece=48_000)
        await until_held(server, "speech", 1)
        admin.do("/wake_up")
        for text in (FOX, RAIN):
            assert support.error_rate(text, (await client.until(COMPLETED))[-1]["transcript"]) < 0.3


async def test_a_long_pause_keeps_a_session_that_stays_and_frees_one_that_leaves(server, admin):
    silence = base64.b64encode(bytes(20 * 2 * RATE)).decode()

    async def outrun_the_buffer(client):
        await client.append(turn(FOX), piece=48_000)
        await client.send("input_audio_buffer.commit")
        for _ in range(25):  # 32 MB
            await client.send("input_audio_buffer.append", audio=silence)
        await (await client.socket.ping())

    async with asyncio.timeout(100), live(server, MANUAL) as stayer:
        async with live(server, MANUAL) as leaver:
            admin.do("/pause", mode="keep")
            await asyncio.gather(outrun_the_buffer(stayer), outrun_the_buffer(leaver))
            leaver.socket.transport.abort()
        while server.load()["sessions"] > 1:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        admin.do("/resume")
        assert support.error_rate(FOX, (await stayer.until(COMPLETED))[-1]["transcript"]) < 0.3


async def test_a_response_is_aborted_by_its_own_id(server, admin):
    body = {"input": "Hi", "ignore_eos": True, "background": True}
    id = admin.do("/v1/responses", **body)["id"]
    await until_held(server, "chat", 1)
    assert admin.do("/abort_requests", request_ids=[id])["aborted"] == 1
    server.wait_until_idle()
    assert admin.get(f"/v1/responses/{id}").json()["status"] == "cancelled"


def test_a_broadcast_lands_whole_or_not_at_all(admin):
    trainer = training.Trainer(lambda i: admin.do("/init_weight_transfer_engine", init_info=i))

    def send(tensors, act=None):
        admin.do("/start_weight_update")
        body = {"update_info": [announce(tensors)]}
        act = act or (lambda: trainer.broadcast(tensors.values()))
        return meanwhile(lambda: admin.post("/update_weights", json=body), act)

    old, new = small_llama(0), small_llama(1)
    assert send({NORM: torch.ones(64), "stray": torch.ones(3)}).status_code == 400
    assert send(new.state_dict()).json() == {"message": "Weights updated"}
    assert admin.error_from(old) < 1e-3
    admin.do("/finish_weight_update", weight_version="one")
    assert admin.error_from(new) < 1e-3

    def die_midway():
        trainer.broadcast(list(old.state_dict().values())[:5])
        assert admin.error_from(new) < 1e-3  # the server waits for it, and serves meanwhile
        trainer.die()

    assert send(old.state_dict(), die_midway).status_code == 502
    assert admin.refusal("/finish_weight_update")[0] == 409
    assert admin.checksums() == weight_checksums(new.state_dict())
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3, "ignore_eos": True}
    frames = admin.do("/v1/chat/completions", **chat, stream=True).split("data: ")
    spans = json.loads(frames[-2])["choices"][0]["weight_versions"]
    assert spans == [{"version": "one", "start": 0, "end": 3}]


def test_a_full_staging_disk_is_the_server_s_fault(server, admin):
    """Under a limit on the size of its files, the server's writes fail as on a full disk."""
    process = psutil.Process(server.process.pid)
    usual = process.rlimit(psutil.RLIMIT_FSIZE)
    admin.do("/start_weight_update")
    process.rlimit(psutil.RLIMIT_FSIZE, (100_000, usual[1]))
    try:
        reply = admin.post("/update_weights", json={"update_info": {"path": "seed-1"}})
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert (reply.status_code, reply.json()["error"]["type"]) == (507, "server_error")
    assert "--weight-staging-dir" in reply.text


def test_a_request_opens_only_the_folders_and_addresses_that_are_allowed(admin, folders, tmp_path):
    outside = training.save(small_llama(1), tmp_path)
    (folders / "link").symlink_to(outside)
    (folders / "links").mkdir()
    (folders / "links/model.safetensors").symlink_to(tmp_path / "model.safetensors")
    for path in (outside, f"../{tmp_path.name}", "link", "links"):
        admin.do("/start_weight_update")
        assert admin.refusal("/update_weights", update_info={"path": path})[0] == 403
        assert admin.refusal("/v1/load_lora_adapter", lora_name="a", lora_path=path)[0] == 403
    with socket.create_server(("127.0.0.1", 0)) as own:
        info = {"master_address": "localhost", "master_port": own.getsockname()[1]}
        status, message = admin.refusal("/init_weight_transfer_engine", init_info=info)
        assert status == 403 and "--trainer-hosts" in message


def test_sleep_returns_memory_and_a_push_between_the_two_wakings_holds(server, admin):
    heard, process = admin.transcription().json()["text"], psutil.Process(server.process.pid)
    admin.checksums("speech")  # reading the weights must not pin their memory
    admin.do("/pause")
    admin.do("/sleep")
    admin.do("/wake_up", tags=["weights", "kv_cache"])  # all that is idle has been trimmed now
    awake = process.memory_info().rss
    assert admin.post("/sleep?level=2").json() == {"status": "sleeping", "level": 2}
    weights = safetensors.torch.load_file(hub.fetch(support.SPEECH_MODEL) / "model.safetensors")
    int8_bytes = sum(tensor.numel() for tensor in weights.values())
    assert awake - process.memory_info().rss > int8_bytes
    assert admin.post("/wake_up?tags=weights").json() == {"status": "sleeping", "tags": ["weights"]}
    admin.push("seed-1")
    admin.post("/wake_up?tags=kv_cache")
    assert admin.get("/is_paused").json()["is_paused"]
    assert admin.do("/resume") == {"status": "resumed"}
    assert admin.error_from(small_llama(1)) < 1e-3
    assert admin.transcription().json()["text"] == heard


def test_an_update_of_the_speech_model_renews_its_tail_and_leaves_the_chat_model(admin, folders):
    def confidence():
        return admin.transcription().json()["segments"][0]["avg_logprob"]

    weights = safetensors.torch.load_file(hub.fetch(support.SPEECH_MODEL) / "model.safetensors")
    name = "model.encoder.layer_norm.weight"
    for folder, scale in (("changed", 0.8), ("original", 1)):
        (folders / folder).mkdir()
        safetensors.torch.save_file(
            {name: weights[name] * scale}, folders / folder / "a.safetensors"
        )
    chat, before = admin.checksums(), confidence()
    admin.push("changed", support.SPEECH_MODEL)
    changed = weight_checksums(weights | {name: weights[name] * 0.8}, quantization="int8")
    assert admin.checksums("whisper-1") == changed
    assert admin.checksums() == chat
    after = confidence()
    admin.do("/sleep")
    admin.do("/wake_up")  # as good as a fresh start
    assert confidence() == after != before
    admin.push("original", "speech")
    assert confidence() == before


def test_adapters_are_chosen_by_model_and_come_and_go(admin, folders, adapter):
    assert admin.error_from(adapter, model="first") < 1e-3
    assert admin.do("/v1/completions", model="first", prompt="a")["model"] == "first"
    second = {"lora_name": "second", "lora_path": "adapter"}
    assert admin.do("/v1/load_lora_adapter", **second).startswith("Success")
    assert admin.refusal("/v1/load_lora_adapter", **second)[0] == 400
    cards = {card["id"]: card for card in admin.get("/v1/models").json()["data"]}
    assert cards["second"]["parent"] == str(folders / "seed-0")

    retrained = training.save_adapter(folders / "retrained", 2)
    admin.do("/v1/load_lora_adapter", lora_name="second", lora_path="retrained", load_inplace=True)
    assert admin.error_from(retrained, model="second") < 1e-3
    admin.do("/v1/unload_lora_adapter", lora_name="second")
    assert admin.refusal("/v1/completions", model="second", prompt="a")[0] == 404
    assert admin.refusal("/v1/unload_lora_adapter", lora_name="second")[0] == 404


async def test_200_random_controls_under_load_hang_no_request_and_lose_no_speech(server, admin):
    dice, ended = random.Random(7), asyncio.Event()

    async def speak_once(client):
        await client.append(support.speak(FOX, RATE))
        await client.send("input_audio_buffer.commit")
        return (await client.until(COMPLETED))[-1]["transcript"]

    async def speak(client):
        heard = []
        while not ended.is_set():
            heard.append(await speak_once(client))
        return heard

    async def chat(http, id, **body):
        reasons = set()
        while not ended.is_set():
            reply = await http.post("/v1/completions", json=rollout(30) | body | {"request_id": id})
            reasons |= {choice["finish_reason"] for choice in reply.json()["choices"]}
        return reasons

    weights = {
        **{f"/pause?mode={mode}": 4 for mode in ("abort", "wait", "keep")},
        **{f"/sleep?level={level}&mode=keep": 1 for level in (0, 2)},
        **{f"/wake_up?tags={tag}": 1 for tag in ("weights", "kv_cache")},
        "/resume": 12,
        "/wake_up": 6,
        "/sleep?mode=wait": 0.5,
        "/release_kv_cache_memory": 1,
        "/abort_requests": 2,
        "/reset_encoder_cache": 2,
        "push": 2,
        **{f"/reset_prefix_cache?reset_running_requests={flag}": 2 for flag in (True, False)},
    }

    async def operate(http, count):
        for path in dice.choices(list(weights), list(weights.values()), k=count):
            if path == "push":
                async with pushing:
                    await asyncio.to_thread(admin.push, f"seed-{dice.randrange(2)}")
            else:
                reply = await http.post(path)
                assert reply.is_success or "resumed before" in reply.text, (path, reply.text)
            await asyncio.sleep(dice.random() * 0.04)

    pushing = asyncio.Lock()
    http = httpx.AsyncClient(base_url=server.url, headers=ADMIN, timeout=200)
    async with http, live(server) as client:
        alone = await speak_once(client)
        loads = asyncio.gather(
            speak(client), chat(http, "a"), chat(http, "b", n=3), chat(http, "c", model="first")
        )
        await asyncio.gather(operate(http, 100), operate(http, 100))
        ended.set()
        admin.do("/wake_up")
        heard, *reasons = await loads
    assert support.error_rate(FOX, alone) < 0.25
    assert set(heard) == {alone}
    assert set.union(*reasons) <= {"abort", "length"}
    server.wait_until_idle()
    assert "Traceback" not in server.log
