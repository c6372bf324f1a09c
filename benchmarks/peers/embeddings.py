"""Embeds with transformers in float32: an order on stdin, each request's seconds on stdout."""

import json
import sys
import time

import torch
from transformers import AutoModel, AutoTokenizer

BATCH = 32  # texts, sorted by length, as sentence-transformers takes them


@torch.inference_mode()
def main() -> None:
    order = json.load(sys.stdin)
    tokenizer, model = (
        kind.from_pretrained(order["folder"]) for kind in (AutoTokenizer, AutoModel)
    )

    def run(texts: list[str]) -> float:
        started, texts = time.perf_counter(), sorted(texts, key=len)
        for at in range(0, len(texts), BATCH):
            inputs = tokenizer(texts[at : at + BATCH], padding=True, return_tensors="pt")
            hidden = model(**inputs).last_hidden_state * inputs["attention_mask"][:, :, None]
            torch.nn.functional.normalize(hidden.sum(1)).tolist()
        return time.perf_counter() - started

    run(order["requests"][0])  # warms it
    json.dump(list(map(run, order["requests"])), sys.stdout)


main()
