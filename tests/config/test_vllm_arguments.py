"""Command lines and scripts that were written for vLLM."""

import argparse
import shlex

import openai
import pytest

from antiphon import AsyncEngineArgs, EngineArgs, create_app
from antiphon.chat.conversation import Conversation
from antiphon.chat.frontend import Frontend
from antiphon.cli import main
from antiphon.cli.main_model import settings_of
from antiphon.config import flags
from antiphon.config.engine import DEFAULT_CHAT_MODEL
from antiphon.config.models import ChatArgs
from antiphon.config.vllm import normalize_flags
from antiphon.errors import StartupError
from antiphon.models.files import hub
from tests import support
from tests.pooling.support import EMBEDDER
from tests.support import CHAT_MODEL, SPEECH_MODEL


def settings(line):
    words = list(normalize_flags(["serve", *shlex.split(line)]))
    return settings_of(flags.read_variables(main._parser().parse_args(words)))


def test_vllm_s_usual_start_serves_the_model_under_its_new_name():
    line = f"""--enable-auto-tool-choice {CHAT_MODEL} --served-model-name x y --log-level WARNING
        --tool-call-parser hermes --max-model-len 1K --speech-model none --voice none"""
    with support.serve(*line.split()) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused")
        assert [(card.id, card.max_model_len) for card in client.models.list()] == [("x", 1024)]
        for name in ("x", "y", CHAT_MODEL):
            assert client.completions.create(model=name, prompt="Hi", max_tokens=1).model == "x"
        assert "WARNING tool_call_parser is ignored: tool calls are always parsed" in server.log
        assert " INFO " not in server.log


@pytest.mark.parametrize("form", ["{}", "--model {}"])
def test_the_model_takes_the_place_of_the_default_of_its_own_kind(form):
    assert settings(form.format(CHAT_MODEL)).engine.model == CHAT_MODEL
    hearing, embedding = settings(form.format("tiny")), settings(form.format(EMBEDDER))
    assert (hearing.speech.speech_model, hearing.main_kind) == (SPEECH_MODEL, "speech")
    assert (embedding.pooling.models, embedding.main_kind) == ({"embedding": EMBEDDER}, "embedding")
    assert hearing.engine.model == embedding.engine.model == DEFAULT_CHAT_MODEL


def test_other_spellings_of_our_flags_act():
    given = settings("""-tp 2 -dp=3 --max_num_seqs=7 --max-model-len auto --shutdown-timeout 5
        --kv-cache-memory-bytes 1.5g --allowed-origins '["http://a", "http://[::1]:80"]'
        --enable-log-requests --api-key a_b.c""")
    engine = given.engine
    assert (engine.tensor_parallel_size, given.cluster.data_parallel_size) == (2, 3)
    assert (engine.max_num_seqs, engine.max_model_len) == (7, None)
    assert (engine.kv_cache_memory_bytes, given.serving.drain_seconds) == (1_500_000_000, 5)
    assert given.allowed_origins == ("http://a", "http://[::1]:80")
    assert engine.logs_requests and given.api_key == ("a_b.c",)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("-O3", "optimization_level"),
        ("--compilation-config.cudagraph_mode=FULL", "compilation_config"),
        ("--no-enable-chunked-prefill", "enable_chunked_prefill"),
        ("--reasoning-parser qwen3", "reasoning_parser"),
        ("--cudagraph-capture-sizes 1 2 4", "cudagraph_capture_sizes"),
    ],
)
def test_what_changes_no_result_warns_by_name(line, name):
    with pytest.warns(UserWarning, match=f"^{name} is ignored"):
        assert settings(line) == settings("")


@pytest.mark.parametrize(
    "line",
    [
        "--logprobs-mode processed_logprobs",
        "--hf-overrides '{\"rope_theta\": 1}'",
        "--cpu-offload-gb 4",
        "--hf-overrides.foo 0",
        "--limit-mm-per-prompt.image 2",
        "--ssl-cert-reqs 2",
        "--enable-expert-parallel",
    ],
)
def test_what_is_not_offered_is_refused_by_name(line):
    name = line.split()[0][2:].partition(".")[0].replace("-", "_")
    with pytest.raises(StartupError, match=f"^{name} cannot be used: Antiphon does not offer"):
        settings(line)


def test_asking_for_what_happens_anyway_is_not_refused():
    line = "--logprobs-mode raw_logprobs --cpu-offload-gb 0 --no-enable-expert-parallel --nnodes 1"
    assert settings(line) == settings("--limit-mm-per-prompt '{\"image\": 0}'") == settings("")


def test_dotted_keys_add_up_to_one_object():
    flag = "--default-chat-template-kwargs"
    given = settings(f"{flag}.enable_thinking false {flag}.mood=calm")
    assert given.chat.default_chat_template_kwargs == {"enable_thinking": False, "mood": "calm"}


def test_a_length_that_was_meant_for_whisper_leaves_the_chat_model_alone():
    with pytest.warns(UserWarning, match="max_model_len is ignored"):
        assert settings("tiny --max-model-len 448").engine.max_model_len is None


def test_python_takes_them_as_the_command_does():
    trainer = {"enable_sleep_mode": True, "weight_transfer_config": {"backend": "nccl"}}
    parsed = EngineArgs.add_cli_args(argparse.ArgumentParser()).parse_args(["--enable-sleep-mode"])
    with pytest.warns(UserWarning, match="always there in Python") as warned:
        assert AsyncEngineArgs.from_keywords(**trainer) == AsyncEngineArgs()
        assert EngineArgs.from_cli_args(parsed) == EngineArgs()
        create_app(enable_sleep_mode=True)
    assert len(warned) == 4
    theirs = EngineArgs.from_keywords(device_memory_utilization=0.5, max_model_len="auto")
    assert theirs == EngineArgs(gpu_memory_utilization=0.5)
    with pytest.raises(StartupError, match="worker_extension_cls"):
        EngineArgs.from_keywords(worker_extension_cls="my.Worker")


def test_the_operator_s_defaults_for_sampling_and_templates_yield_to_a_request(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20}')
    facts = {"max_model_len": 64, "vocab_size": 49_152, "eos_tokens": [2], "folder": tmp_path}
    facts["tokenizer_folder"] = hub.fetch(CHAT_MODEL, weights=False)
    chat = ChatArgs(chat_template="{{ mood }}", default_chat_template_kwargs={"mood": "calm"})
    frontend = Frontend(facts, EngineArgs(override_generation_config={"top_k": 5}), chat)
    assert frontend.default_sampling == {"temperature": 0.6, "top_k": 5}
    for given, text in (({}, "calm"), ({"mood": "wild"}, "wild")):
        conversation = Conversation(messages=[{"role": "user"}], chat_template_kwargs=given)
        assert frontend.template.render(conversation)[0] == text
    assert Frontend(facts, EngineArgs(generation_config="vllm")).default_sampling == {}
    with pytest.raises(StartupError, match="cannot set max_new_tokens"):
        EngineArgs(override_generation_config={"max_new_tokens": 5})
