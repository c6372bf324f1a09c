"""The one model that a command line written for vLLM names, which may be of any kind."""

import argparse
import warnings

from antiphon.config.models import AUTO_MODEL, AUTO_SMALL, NO_MODEL, SpeechArgs
from antiphon.config.settings import Settings
from antiphon.config.vllm import flags_of_vllm, without_vllm_arguments
from antiphon.errors import StartupError


def settings_of(args: argparse.Namespace) -> Settings:
    """Return the settings, with MODEL in the place of the default model of its kind."""
    without_vllm_arguments(flags_of_vllm(args), set())
    if args.main_model and args.flagged_model:
        raise StartupError("give the model once, as MODEL or with --model")
    named = args.main_model or args.flagged_model
    if not (name := named or vars(args).get("config_model")):
        return Settings.from_options(vars(args))
    kind = _kind_of(name, args)
    if not named and f"{kind}_model" in args.explicit:
        return Settings.from_options(vars(args) | {"main_kind": kind})
    if kind != "chat" and (args.revision or args.tokenizer):
        raise StartupError(f"--revision and --tokenizer are for chat models, and {name} is none")
    options = vars(args) | {f"{kind}_model": name, "main_kind": kind}
    if kind != "chat" and args.max_model_len and args.chat_model in (AUTO_MODEL, AUTO_SMALL):
        warnings.warn(f"max_model_len is ignored: the length of {name} is fixed", stacklevel=1)
        options["max_model_len"] = None
    return Settings.from_options(options)


def _kind_of(name: str, args: argparse.Namespace) -> str:
    from antiphon.asr.registry import FAMILIES
    from antiphon.models.files import hub
    from antiphon.models.files.checkpoint import read_settings
    from antiphon.offline.llm import pooling_kind

    may_lie_elsewhere = args.ray_address and not args.main_model
    if name in (NO_MODEL, AUTO_MODEL, AUTO_SMALL) or may_lie_elsewhere:
        return "chat"
    name = SpeechArgs(speech_model=name).models[0]
    engine = Settings.from_options(vars(args) | {"chat_model": name}).engine
    folder = hub.fetch(name, revision=engine.revision, cache=engine.download_dir, weights=False)
    if read_settings(folder, "config.json").get("model_type") in FAMILIES:
        return "speech"
    return pooling_kind(engine, args.runner) or "chat"
