"""Writes data/: tiny tokenizers with the ids that their own libraries give, and transformers' results.

Run from tests/, with reference/requirements.txt installed:  python -m reference.make_reference [MODEL...]
"""

import functools
import json
import sys

import numpy as np
import torch

from reference import kimi_k3
from reference.networks import load_network
from reference.tiny_tokenizers import make_tokenizers
from support import texts, tiny_models

GENERATED_TOKENS = 4
PERPLEXITY_MODELS = ["llama-long", "qwen3next"]
PERPLEXITY_CONTEXT = 128


def logits_function(model):
    """Gives the logits at every position of some tokens."""
    tensors = tiny_models.make_tensors(model.config)
    in_numpy = functools.partial(kimi_k3.all_logits, model.config, tensors)
    if model.family == "kimi-k3":
        return in_numpy
    network = load_network(model.config, tensors)

    @torch.no_grad()
    def in_transformers(tokens):
        logits = network(torch.tensor([tokens])).logits[0].numpy()
        if model.family == "kimi-linear":
            assert tiny_models.relative_errors(in_numpy(tokens), logits).max() < 1e-4
        return logits

    return in_transformers


def greedy_logits(all_logits, tokens):
    rows = []
    for _ in range(GENERATED_TOKENS):
        rows.append(all_logits(tokens)[-1])
        tokens = [*tokens, int(rows[-1].argmax())]
    return np.stack(rows)


def perplexity(all_logits, encode):
    """By llama-perplexity's method: whole chunks, each from an empty state, scored in their second half."""
    tokens, bos = encode(texts.LONG_PROMPT), encode("")
    size, half = PERPLEXITY_CONTEXT, PERPLEXITY_CONTEXT // 2
    chunks = len(tokens) // size
    losses = []
    for start in range(0, chunks * size, size):
        chunk = bos + tokens[start + len(bos) : start + size]
        logits = torch.tensor(all_logits(chunk))[half:-1].double()
        losses += torch.nn.functional.cross_entropy(
            logits, torch.tensor(chunk[half + 1 :]), reduction="none"
        ).tolist()
    value = np.exp(np.mean(losses))
    return {
        "context": size,
        "chunks": chunks,
        "scored_tokens": len(losses),
        "perplexity": round(value, 3),
        "standard_error": round(value * np.sqrt(np.var(losses) / (len(losses) - 1)), 3),
    }


def main():
    encoders = make_tokenizers()
    perplexity_file = tiny_models.REFERENCE / "perplexity.json"
    perplexities = json.loads(perplexity_file.read_text())
    for name in sys.argv[1:] or tiny_models.MODELS:
        model = tiny_models.MODELS[name]
        all_logits, encode = logits_function(model), encoders[model.tokenizer]
        tokens = encode(model.prompt)
        np.save(tiny_models.REFERENCE / f"{name}.npy", greedy_logits(all_logits, tokens))
        if name in PERPLEXITY_MODELS:
            perplexities[name] = perplexity(all_logits, encode)
        print(f"{name}: {len(tokens)} prompt tokens")
    perplexity_file.write_text(json.dumps(perplexities, indent=1) + "\n")


if __name__ == "__main__":
    main()
