"""Fetches the tests' models, so that no test meets a download's delay or its progress bars."""

import sys

from antiphon.cli.main import main
from antiphon.models.files import hub
from tests import support
from tests.diarize.dialogue import dialogue
from tests.diarize.models import speaker_model
from tests.pooling.support import CLASSIFIER, EMBEDDER, RERANKER

for name in (support.SPEECH_MODEL, support.CHAT_MODEL, CLASSIFIER, EMBEDDER, RERANKER):
    hub.fetch(name)
dialogue()  # which takes both of Piper's voices
sys.exit(
    main(["download", "--usual", "--diarization", "eager", "--speaker-model", speaker_model()])
)
