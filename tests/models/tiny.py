"""Small random checkpoints of real architectures, saved as transformers saves them."""

import shutil

import torch
import transformers
from tokenizers import Tokenizer, models

from antiphon.models.files import hub
from tests import support

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")


def random_llama(folder, kind="Llama", **settings):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 300,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "eos_token_id": 2,
    }
    config = getattr(transformers, f"{kind}Config")(**sizes | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():  # norms and biases too, which start as ones and zeros
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    model.save_pretrained(folder, max_shard_size="100KB")
    return model


def random_whisper(folder, **settings):
    torch.manual_seed(0)
    real = hub.fetch(support.SPEECH_MODEL)
    sizes = {"d_model": 64, "encoder_ffn_dim": 64, "decoder_ffn_dim": 96, "encoder_layers": 2}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "init_std": 0.1}
    config = transformers.WhisperConfig.from_pretrained(real, **sizes | heads | settings)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.save_pretrained(folder)
    for name in TOKENIZER_FILES:
        shutil.copy(real / name, folder)
    return model


PIECES = ["<unk>", *"▁a ▁b ▁c ▁ab ▁A a b c d . , ▁д д ▁λ λ".split()]  # noqa: SIM905


def random_parakeet(folder, head="TDT", **encoder):
    """`head` is TDT, RNNT or CTC."""
    torch.manual_seed(0)
    encoder = {
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_mel_bins": 80,
        "subsampling_conv_channels": 16,
    } | encoder
    blank = len(PIECES)
    sizes = {"blank_token_id": blank, "decoder_hidden_size": 32, "pad_token_id": 0}
    sizes = {"pad_token_id": blank} if head == "CTC" else sizes
    kind = getattr(transformers, f"Parakeet{head}Config")
    config = kind(encoder_config=encoder, vocab_size=blank + 1, **sizes)
    model = getattr(transformers, f"ParakeetFor{head}")(config).eval()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                noise = torch.randn_like(tensor)
                tensor.add_(0.15 * (noise.abs() if "running_var" in name else noise))
        # Random frames are all much alike, and would all give one token.
        mel = torch.randn(1, 200, 1).repeat_interleave(8, 1).expand(-1, -1, encoder["num_mel_bins"])
        frames = model.encoder(mel).last_hidden_state[0]
        last = model.encoder.layers[-1].norm_out
        last.bias.sub_(frames.mean(0)).mul_(3)
        last.weight.mul_(3)
    model.generation_config.decoder_start_token_id = blank
    if head == "TDT":  # its last logits are durations
        model.generation_config.suppress_tokens = [blank + 1 + i for i in config.durations]
        model.joint.head.bias.data[blank + 1] -= 2  # transformers would stay on a frame for ever
    model.save_pretrained(folder)
    vocabulary = {piece: id for id, piece in enumerate([*PIECES, "<blank>"])}
    Tokenizer(models.WordLevel(vocabulary, "<unk>")).save(str(folder / "tokenizer.json"))
    return model
