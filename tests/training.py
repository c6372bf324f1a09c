"""A trainer's side of the controls: small random models, their logprobs, and a gloo group."""

import datetime
import os
from concurrent.futures import ThreadPoolExecutor

import httpx
import tokenizers
import torch
import transformers
from torch import distributed

PROMPT = list(range(40, 80))  # two whole blocks of the cache, and a part of a third


def small_llama(seed, **settings):
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        **{
            "vocab_size": 257,
            "hidden_size": 64,
            "intermediate_size": 112,  # no multiple of 32, so it stays unpacked with int8
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 16384,
            "initializer_range": 0.15,
            "tie_word_embeddings": True,
            "eos_token_id": 256,
        }
        | settings
    )
    return transformers.LlamaForCausalLM(config).eval()


def save(model, folder):
    """As a checkpoint, with a tokenizer that has a token for each byte."""
    model.save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<end>")
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_adapter(folder, seed, **config):
    """A random adapter for `small_llama(0)`. Returns PEFT's model with it."""
    import peft

    model = small_llama(0)
    torch.manual_seed(seed)
    config = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False} | config
    adapted = peft.get_peft_model(model, peft.LoraConfig(**config)).eval()
    adapted.save_pretrained(folder)
    return adapted


@torch.no_grad()
def logprobs(model, prompt, tokens):
    ids = torch.tensor([[*prompt, *tokens]])
    scores = model(input_ids=ids).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    return scores[range(len(tokens)), tokens].tolist()


def announce(tensors):
    return {
        "names": list(tensors),
        "dtype_names": [str(tensor.dtype).removeprefix("torch.") for tensor in tensors.values()],
        "shapes": [list(tensor.shape) for tensor in tensors.values()],
    }


def meanwhile(call, act):
    """The result of `call`, which cannot return until `act` has run beside it."""
    with ThreadPoolExecutor() as thread:
        result = thread.submit(call)
        act()
        return result.result()


class Admin(httpx.Client):
    def do(self, path, /, **body):
        reply = self.post(path, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json() if reply.text.startswith("{") else reply.text

    def refusal(self, path, /, **body):
        reply = self.post(path, json=body)
        return reply.status_code, reply.json()["error"]["message"]

    def push(self, folder, model=None, **finish):
        self.do("/start_weight_update", model=model)
        self.do("/update_weights", update_info={"path": str(folder)})
        self.do("/finish_weight_update", **finish)

    def checksums(self, model=None):
        return self.do("/weight_checker", action="checksum", model=model)["checksums"]


class Trainer:
    """Rank 0 of a group apart from the default one, as docs/rlhf.md has it."""

    def __init__(self, init, world_size=2):
        """`init` takes `init_info` to the server."""
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname()[0] == "Linux" else "lo0")
        self._size = world_size
        self._store = distributed.TCPStore("127.0.0.1", 0, is_master=True)
        info = {"master_address": "127.0.0.1", "master_port": self._store.port}
        meanwhile(lambda: init(info | {"rank_offset": 1, "world_size": world_size}), self._join)

    def broadcast(self, tensors):
        for tensor in tensors:
            self._group.broadcast(tensor.detach(), 0).wait()

    def die(self):
        del self._group, self._store

    def _join(self):
        store = distributed.PrefixStore("default_pg/0//cpu/", self._store)
        self._group = distributed.ProcessGroupGloo(
            store, 0, self._size, datetime.timedelta(seconds=120)
        )
