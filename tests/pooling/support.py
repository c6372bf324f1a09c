"""The small pooling models, and what transformers makes of a text with them."""

import functools

import torch
import transformers

from antiphon.models.files import hub

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Berlin is well known for its museums.", "Berlin has 3.5 million inhabitants.", "猫"]
TEXTS = ["I loved it.", "A dull, slow film. " * 20, "Café 🙂 naïve", "", "What a waste of an hour."]


@functools.cache
def _load(name):
    auto = transformers.AutoModelForSequenceClassification
    folder = hub.fetch(name)
    model = (transformers.AutoModel if name == EMBEDDER else auto).from_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder), model


@torch.inference_mode()
def reference(name, *texts, **options):
    """The unit mean of the states, or else the logits, of one text or pair."""
    tokenizer, model = _load(name)
    output = model(**tokenizer(*texts, return_tensors="pt", **options))
    if name == EMBEDDER:
        return torch.nn.functional.normalize(output.last_hidden_state.mean(1))[0]
    return output.logits[0]
