"""Small random checkpoints of real architectures, saved as transformers saves them."""

import shutil

import torch
import transformers

from antiphon.models import hub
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
