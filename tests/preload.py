"""What tests/forking.py imports once for all its forks. Nothing here may start a thread."""

import gc

import onnx  # noqa: F401
import piper  # noqa: F401
from transformers import AutoTokenizer, LlamaConfig, WhisperConfig  # noqa: F401

import antiphon.cli.main
import antiphon.cli.serve
import antiphon.server.app
import antiphon.server.lifecycle  # noqa: F401
import tests.fakes  # noqa: F401
from antiphon.models import text_language

text_language.load()
gc.freeze()  # so that a fork's collections do not walk, and thereby copy, all of this
