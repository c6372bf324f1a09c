"""Every example, run as its reader would run it."""

import os
import re
import subprocess
import sys

import pytest
import soundfile

from tests import support
from tests.examples.microphone import talk

EXAMPLES = support.ROOT / "examples"
SAMPLE = "The morning train leaves at seven. Please bring a warm coat."


@pytest.fixture
def run(server, tmp_path):
    def run(name, *arguments, input=b""):
        done = subprocess.run(
            [sys.executable, EXAMPLES / name, *arguments],
            input=input,
            capture_output=True,
            cwd=tmp_path,
            env=os.environ | {"OPENAI_BASE_URL": f"{server.url}/v1"},
            timeout=200,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    return run


def after(label, output):
    return " ".join(re.findall(rf"^{label}: (.*)$", output, re.MULTILINE))


def is_the_sample(text):
    return support.error_rate(SAMPLE, text) < 0.2  # "seven" may be a digit


def heard_in(path, client):
    with path.open("rb") as file:
        return client.audio.transcriptions.create(model="whisper-1", file=file, language="en").text


def test_the_readme_lists_every_example():
    readme = (EXAMPLES / "README.md").read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if path.name not in readme] == []


def test_a_file_at_speaking_pace_gives_words_and_then_a_final(run):
    output = run("stream_file.py")
    assert {"morning", "train", "warm"} <= set(support.words(output.splitlines()[0]))
    assert is_the_sample(after("Final", output))


def test_microphone_captions_leave_the_finals_on_the_terminal(run):
    levels, _ = soundfile.read(EXAMPLES / "sample.wav", dtype="int16")
    output = run("microphone_captions.py", input=levels.tobytes())
    assert is_the_sample(" ".join(line.split("\r\033[K")[-1] for line in output.split("\n")))


def test_a_file_is_transcribed_in_the_dialect_of_vllm(run):
    assert is_the_sample(run("vllm_dialect.py").splitlines()[0])


def test_an_upload_is_transcribed_as_a_stream(run):
    assert is_the_sample(run("sse_transcription.py"))


def test_the_voice_agent_calls_its_tool_and_speaks(run, tmp_path):
    output = run("voice_agent.py")
    assert "paris" in support.words(after("Caller", output))
    assert re.fullmatch(r'get_weather\(.*"Paris".*\) = sunny, 24 degrees', after("Tool", output))
    assert after("Agent", output)
    assert soundfile.read(tmp_path / "reply.wav")[0].std() > 0.01


def test_a_telephone_call_is_heard_and_answered_in_g711(run, tmp_path, client):
    question = tmp_path / "question.wav"
    soundfile.write(question, support.speak("What is the capital of France?"), 16_000)
    output = run("telephone.py", question)
    assert "capital of france" in after("Caller", output).lower()
    assert soundfile.info(tmp_path / "call.wav").samplerate == 8000
    heard = set(support.words(heard_in(tmp_path / "call.wav", client)))
    assert heard & set(support.words(after("Agent", output)))


def test_a_chat_reply_is_streamed(run):
    assert "Paris" in run("streaming_chat.py")


@pytest.mark.slow
def test_a_batch_is_answered_in_order_without_a_server(run):
    output = run("offline_batch.py", support.CHAT_MODEL)
    assert re.search(r"France.*Paris.*\n.*Japan.*Tokyo.*\n.*Italy.*Rome", output)


@pytest.mark.slow
def test_a_prompt_given_in_pieces_is_continued_as_a_whole(run):
    output = run("streaming_input.py", support.CHAT_MODEL)
    assert "is Rome. The capital of Spain is Madrid. The capital of France is Paris" in output


def test_talk_plays_an_answer_to_what_the_microphone_hears(server, tmp_path):
    """This server has the small chat model, and not the cafe's agent."""
    speech = support.speak("What is the capital of France?", 24_000)
    output, played = talk(server, tmp_path, speech)
    assert "France" in after("You", output) and abs(played).max() > 0.1
