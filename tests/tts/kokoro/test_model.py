import pytest
import torch

from antiphon.config.engine import EngineArgs
from antiphon.config.models import VoiceArgs
from antiphon.errors import StartupError
from antiphon.tts.kokoro.phonemes import espeak_voice
from antiphon.tts.kokoro.worker import KokoroWorker
from tests.tts.kokoro.support import distance, finished, onnx_runtime, with_its_timing


@pytest.mark.slow
@torch.inference_mode()
def test_it_keeps_the_timing_and_the_sound_of_its_makers_graph():
    worker, reference = KokoroWorker(VoiceArgs(), EngineArgs()), onnx_runtime()
    for text, voice in (("Yes.", "af_heart"), ("The train leaves at seven.", "bm_george")):
        ipa = espeak_voice(voice).phonemize(text)
        [(tokens, style)] = worker.inputs(ipa, voice)
        sound, durations = reference(tokens, style)
        assert (
            finished(worker.acoustic(tokens, style, 1.0)).durations - durations
        ).abs().max() <= 1
        assert distance(sound, with_its_timing(worker, tokens, style, durations)) < 2
        another = worker.inputs(ipa, "af_bella")[0][1]
        assert distance(sound, with_its_timing(worker, tokens, another, durations)) > 4


def test_a_voice_or_a_folder_that_it_lacks_is_named(tmp_path):
    with pytest.raises(StartupError, match=r"af_nobody: Kokoro's voices are .*af_heart"):
        KokoroWorker(VoiceArgs(voice=("af_nobody",)), EngineArgs())
    with pytest.raises(StartupError, match=r"lacks onnx/model\.onnx"):
        KokoroWorker(VoiceArgs(kokoro_model=str(tmp_path)), EngineArgs())
