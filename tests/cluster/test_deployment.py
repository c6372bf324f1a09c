"""The other ways onto Ray: a config file with autoscaling, a cluster of our own, and ranks."""

import contextlib
import re
import signal
import subprocess
import sys
import time

import httpx
import pytest
import yaml

from antiphon import build_ray_app, weight_checksums
from antiphon.cluster.proxy import controller_options
from antiphon.config.settings import Settings
from antiphon.errors import StartupError
from tests import support, training
from tests.cluster.ray_node import BIN, free_port, ray_workers, serve, until
from tests.realtime.wire import session
from tests.training import PROMPT, Admin, small_llama

REPLICA = "ServeReplica:speech:Antiphon"
CHAT_ONLY = ("--speech-model", "none", "--voice", "none")


def documented_config(port, **args):
    """The file in docs/scaling.md, made small and quick."""
    page = (support.ROOT / "docs/scaling.md").read_text()
    config = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.S)[0])
    config["http_options"] = {"host": "127.0.0.1", "port": port}
    ours = controller_options(Settings())["runtime_env"]["env_vars"]
    assert config["controller_options"]["runtime_env"]["env_vars"].items() <= ours.items()
    [application] = config["applications"]
    application["args"] |= {"replica_cpus": 1, "speech_model": "none", "voice": "none", **args}
    application["args"]["allow_anonymous"] = True
    [deployment] = application["deployments"]
    deployment["autoscaling_config"] |= {
        "min_replicas": 1,
        "max_replicas": 2,
        "target_ongoing_requests": 2,
        "upscale_delay_s": 0,
        "downscale_delay_s": 1,
        "look_back_period_s": 2,
        "metrics_interval_s": 0.5,
    }
    return config


async def test_a_config_file_scales_up_with_sessions_and_drains_before_scaling_down(
    ray_address, folders, tmp_path
):
    port = free_port()
    config = documented_config(port, chat_model=str(folders / "seed-0"), enable_controls="true")
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
    command = [BIN / "serve", "run", "--address", ray_address, tmp_path / "serve.yaml"]
    async with contextlib.AsyncExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command))  # noqa: ASYNC220
        stack.callback(process.send_signal, signal.SIGINT)
        server = support.Server(f"http://127.0.0.1:{port}", process, tmp_path)
        admin = stack.enter_context(Admin(base_url=server.url, timeout=120))

        def replicas():
            with contextlib.suppress(httpx.TransportError, ValueError):
                return admin.get("/get_world_size").json()["world_size"]

        async def open_session(within):
            text = {"output_modalities": ["text"], "max_output_tokens": 4}
            return await within.enter_async_context(
                session(server, "?model=gpt-realtime", settings=text, ping_interval=None)
            )

        assert until(replicas) == 1
        elder = await open_session(stack)
        async with contextlib.AsyncExitStack() as crowd:
            for _ in range(4):
                await open_session(crowd)
            until(lambda: replicas() == 2)
            until(lambda: 'request_success_total{engine="1"' in _after_a_request(admin))
            younger = await open_session(own := contextlib.AsyncExitStack())

        # One session on each is too few for two replicas, but the one that must go is in use.
        time.sleep(8)  # noqa: ASYNC251
        assert replicas() == 2
        for client in (elder, younger):
            assert (await client.ask("Hi"))[-1]["response"]["usage"]["output_tokens"]
        await own.aclose()
        until(lambda: len(ray_workers(REPLICA)) == 1, 20)
        assert (await elder.ask("Hi"))[-1]["response"]["usage"]["output_tokens"]


def _after_a_request(admin):
    admin.do("/v1/completions", prompt="a", max_tokens=1)
    return admin.get("/metrics").text


def test_a_rank_that_ray_started_gives_the_same_tokens_and_its_loss_ends_the_server(
    ray_address, folders
):
    flags = ["--chat-model", folders / "seed-0", "--quantization", "none"]
    flags += ["--tensor-parallel-size", 2, "--worker-use-ray", "--ray-address", ray_address]
    with serve(*CHAT_ONLY, *flags, env={"OMP_NUM_THREADS": "1"}) as server:
        body = {"prompt": PROMPT, "temperature": 0, "logprobs": 0, "return_token_ids": True}
        [choice] = httpx.post(f"{server.url}/v1/completions", json=body).json()["choices"]
        expected = training.logprobs(small_llama(0), PROMPT, choice["token_ids"])
        assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=1e-3)

        [follower] = ray_workers("ray::follow")
        follower.kill()
        assert server.process.wait(30) == 1
        assert "Rank 1 of the chat model is lost" in server.log


def test_replicas_of_two_ranks_each_take_an_update(ray_address, folders):
    flags = ["--chat-model", folders / "seed-0", "--enable-controls", "--weights-dir", folders]
    flags += ["--tensor-parallel-size", 2, "--data-parallel-size", 2, "--replica-cpus", 1]
    with (
        serve(*CHAT_ONLY, *flags, "--ray-address", ray_address) as server,
        Admin(base_url=server.url, timeout=120) as admin,
    ):
        assert admin.get("/get_world_size").json() == {"world_size": 4}
        assert admin.get("/get_world_size?include_dp=false").json() == {"world_size": 2}
        admin.push(folders / "seed-1")
        sizes = {"tensor_parallel_size": 2, "data_parallel_size": 2}
        assert admin.checksums() == weight_checksums(small_llama(1).state_dict(), **sizes)
        assert admin.do("/v1/completions", prompt="a")["choices"]
        server.process.terminate()
        assert server.process.wait(120) == 0


def test_on_a_cluster_of_its_own_a_replica_that_cannot_start_is_one_clear_line(folders):
    flags = ["--chat-model", str(folders / "seed-0"), "--max-model-len", "99999", "--port", "0"]
    command = [sys.executable, "-m", "antiphon", "serve", "--max-replicas", "1", *CHAT_ONLY]
    done = subprocess.run([*command, *flags], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == (
        "antiphon: the replicas did not start: "
        f"max_model_len is 99999, but {folders / 'seed-0'} was made for 16384 tokens"
    )


def test_the_builder_refuses_what_is_not_a_flag():
    with pytest.raises(StartupError, match="unknown options: speach_model"):
        build_ray_app({"speach-model": "none"})
    with pytest.raises(StartupError, match="max_replicas cannot be 'many'"):
        build_ray_app({"max_replicas": "many"})
    with pytest.raises(ValueError, match="--allow-anonymous"):
        build_ray_app({})
