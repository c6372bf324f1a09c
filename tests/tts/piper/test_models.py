import json

import numpy as np
import onnx
import pytest
from onnx import helper

from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.tts.piper.worker import PiperWorker
from antiphon.tts.synthesizer import Say
from tests import support

TEXT = "The old lighthouse keeper climbed the winding stairs every evening."


@pytest.fixture
def altered(tmp_path):
    """A worker for the tests' voice without its randomness, once `change` has edited its graph."""

    def altered(name, change, **settings):
        support.link_voice(tmp_path, name)
        path, config = tmp_path / f"{name}.onnx", tmp_path / f"{name}.onnx.json"
        model, settings = onnx.load(path), json.loads(config.read_text()) | settings
        settings["inference"] |= {"noise_scale": 0, "noise_w": 0}
        change(model.graph)
        path.unlink(), config.unlink()
        onnx.save(model, path), config.write_text(json.dumps(settings))
        return PiperWorker(VoiceArgs(voice=(str(path),)), EngineArgs())

    return altered


def parts(worker, voice):
    task = Say(TEXT, voice, 1, 16_000, worker.describe()["espeak"][voice].phonemize(TEXT))
    return [sound for sound in worker.render(task)[0] if sound is not None]


def test_a_decoder_in_pieces_sounds_like_one_that_runs_whole(altered):
    def rename(graph):
        [weight] = (each for each in graph.initializer if each.name == "dec.conv_pre.weight")
        [node] = (each for each in graph.node if weight.name in each.input)
        weight.name = node.input[1] = "anonymous"

    [whole], streamed = parts(altered("a", rename), "a"), parts(altered("b", lambda _: None), "b")
    assert len(streamed) > 2
    assert np.abs(np.concatenate(streamed) - whole).max() < 0.002


def test_each_speaker_of_a_model_is_a_voice(altered):
    def add_speakers(graph):
        """The second speaker is twice as loud."""
        for each in (*graph.initializer, *graph.node):  # the export has a constant of that name
            if each.name == "sid":
                each.name = "constant"
            for index, name in enumerate(getattr(each, "input", ())):
                each.input[index] = "constant" if name == "sid" else name
        graph.input.append(helper.make_tensor_value_info("sid", onnx.TensorProto.INT64, [1]))
        graph.initializer.append(helper.make_tensor("gains", onnx.TensorProto.FLOAT, [2], [1, 2]))
        graph.node.append(helper.make_node("Gather", ["gains", "sid"], ["gain"]))
        graph.node.append(helper.make_node("Mul", [graph.output[0].name, "gain"], ["own"]))
        graph.output[0].name = "own"

    worker = altered("duo", add_speakers, num_speakers=2, speaker_id_map={"ann": 0, "bob": 1})
    assert worker.describe()["voices"] == ["duo", "duo:ann", "duo:bob"]
    own, ann, bob = (np.concatenate(parts(worker, v)).std() for v in worker.describe()["voices"])
    assert (ann, bob) == pytest.approx((own, 2 * own))
