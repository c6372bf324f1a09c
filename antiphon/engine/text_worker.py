"""The chat model in the engine."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from antiphon.config.engine import EngineArgs
from antiphon.engine import loading
from antiphon.engine.cache_size import fit_cache, spare_bytes
from antiphon.engine.execution.adapters import Adapters
from antiphon.engine.execution.runner import Runner
from antiphon.engine.parallel.leader import Followers, LeadRunner
from antiphon.engine.scheduling.model_scheduler import Capacity
from antiphon.engine.structured.grammar import Grammars
from antiphon.engine.structured.matcher import matcher_server
from antiphon.engine.worker import Worker
from antiphon.models.device.background import give_way
from antiphon.models.files import hub
from antiphon.models.files.checkpoint import read_settings
from antiphon.models.files.tokenizer_files import ParsedTokenizer, parse_tokenizer
from antiphon.models.llama import Llama, read_config
from antiphon.models.weights.shard import WHOLE, check_divisible

logger = logging.getLogger(__name__)

MODEL = "chat"  # the worker's name in the engine


class TextWorker(Worker):
    runner: Runner

    def __init__(self, args: EngineArgs) -> None:
        platform = loading.platform_for(args, chat=True)
        folder, source = loading.fetch(args.model, args, args.revision)
        config = read_config(folder)
        check_divisible(config, args.tensor_parallel_size, args.pipeline_parallel_size)
        tokenizer_folder = _own_tokenizer(args) or folder
        self._tokenizer = tokenizer = _tokenizer(tokenizer_folder, args)  # held for the front end
        ends = _end_tokens(folder, config, tokenizer)

        self._followers = followers = None
        with contextlib.ExitStack() as on_failure:
            if args.world_size > 1:
                self._followers = followers = Followers(args, platform.device)
                on_failure.callback(followers.close)
            model = loading.chat_model(config, platform, followers.shard if followers else WHOLE)
            capacity = _capacity(args, config, model)
            grammars = _grammars(tokenizer, model.vocab_size, ends, capacity.rows)
            give_way()
            adapters = Adapters(model.weights, args) if args.enable_lora else None
            if followers:
                followers.call("start", [capacity.blocks], lambda: model.weights.load(source))
                self.runner = LeadRunner(model, capacity, grammars, adapters, followers)
            else:
                loading.load_weights(model.weights, source, folder, args)
                self.runner = Runner(model, capacity, grammars, adapters)
            on_failure.pop_all()
        self._facts = {
            "name": args.model,
            "model_type": config.model_type,
            "folder": str(folder),
            "tokenizer_folder": str(tokenizer_folder),
            "max_model_len": capacity.max_length,
            "vocab_size": model.vocab_size,
            "width": config.hidden_size,
            "eos_tokens": ends,
            **platform.describe(),
        }

    def describe(self) -> Mapping[str, Any]:
        return self._facts

    def start(self) -> Iterator[None]:
        yield
        self.runner.warm()

    def on_loss(self, tell: Callable[[str], None]) -> None:
        if self._followers:
            self._followers.lost.add_done_callback(lambda lost: tell(lost.result()))

    def close(self) -> None:
        if self.runner.grammars:
            self.runner.grammars.close()
        if self._followers:
            self._followers.close()


def fetch_chat(args: EngineArgs) -> list[Path]:
    """Returns the model's folder, and its tokenizer's if that is another."""
    folder, _ = loading.fetch(args.model, args, args.revision)
    return [folder, *filter(None, [_own_tokenizer(args)])]


def cached_tokenizer(args: EngineArgs) -> ParsedTokenizer | None:
    """Parses the model's tokenizer if its files are here. Loads then use it while it is held."""
    revision = args.tokenizer_revision or (args.revision if args.tokenizer == args.model else None)
    folder = hub.cached_folder(str(args.tokenizer), "tokenizer.json", revision, args.download_dir)
    return _tokenizer(folder, args) if folder else None


def _own_tokenizer(args: EngineArgs) -> Path | None:
    if args.tokenizer == args.model and not args.tokenizer_revision:
        return None
    name, revision = str(args.tokenizer), args.tokenizer_revision
    return hub.fetch(name, revision=revision, cache=args.download_dir, weights=False)


def _tokenizer(folder: Path, args: EngineArgs) -> ParsedTokenizer | None:
    """Returns the tokenizer, or None if it is unreadable, which the front end will report."""
    try:
        return parse_tokenizer(folder, args.trust_remote_code)
    except Exception:
        return None


def _end_tokens(folder: Path, config: Any, tokenizer: ParsedTokenizer | None) -> list[int]:
    """Returns the EOS tokens, with the tokenizer's, as a fine-tune may name its own only there."""
    ends = read_settings(folder, "generation_config.json").get("eos_token_id")
    ends = config.eos_token_id if ends is None else ends
    ends = [ends] if isinstance(ends, int) else list(ends or ())
    own = tokenizer.pretrained.eos_token_id if tokenizer else None
    return [
        end for end in dict.fromkeys([*ends, own]) if end is not None and end < config.vocab_size
    ]


def _grammars(
    tokenizer: ParsedTokenizer | None, vocab_size: int, ends: list[int], rows: int
) -> Grammars | None:
    try:
        return Grammars(matcher_server(tokenizer, vocab_size, ends), rows) if tokenizer else None
    except Exception as error:  # all but structured output works without it
        logger.warning(
            "Structured output is off, as llguidance cannot read the tokenizer: %s", error
        )
        return None


def _capacity(args: EngineArgs, config: Any, model: Llama) -> Capacity:
    limit, rope = config.max_position_embeddings, config.rope_parameters
    if rope["rope_type"] == "yarn":
        original = rope.get("original_max_position_embeddings") or limit
        limit = max(limit, int(original * (rope.get("factor") or 1)))
    platform = model.weights.platform
    longest_stage = -(-config.num_hidden_layers // args.pipeline_parallel_size)
    size = fit_cache(
        args,
        limit,
        model.cache_shape._replace(layers=longest_stage).bytes_per_token(platform),
        sum(tensor.nbytes for tensor in model.weights.tensors),
        spare_bytes(platform.device, args, model.vocab_size),
    )
    return Capacity(
        rows=args.max_num_seqs,
        blocks=size.blocks,
        prefix_blocks=size.prefix_blocks,
        block_size=args.block_size,
        max_length=size.length,
        max_step_tokens=args.max_num_batched_tokens,
        prefix_caching=args.enable_prefix_caching,
        adapters=args.max_loras if args.enable_lora else 0,
    )
