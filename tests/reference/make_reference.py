"""Writes data/: tiny tokenizers with the ids that their own libraries give, and transformers' logits.

Run from tests/, with reference/requirements.txt installed:  python -m reference.make_reference
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from reference.tiny_tokenizers import make_tokenizers
from support import tiny_models

GENERATED_TOKENS = 4


def greedy_logits(model, tokens):
    with tempfile.TemporaryDirectory() as folder:
        tiny_models.save_checkpoint(model, Path(folder))
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
    assert not any(report.values()), report
    rows = []
    for _ in range(GENERATED_TOKENS):
        with torch.no_grad():
            rows.append(network(torch.tensor([tokens])).logits[0, -1].numpy())
        tokens = [*tokens, int(rows[-1].argmax())]
    return np.stack(rows)


def main():
    tiny_models.REFERENCE.mkdir(exist_ok=True)
    encoders = make_tokenizers()
    for name, model in tiny_models.MODELS.items():
        tokens = encoders[model.tokenizer](model.prompt)
        np.save(tiny_models.REFERENCE / f"{name}.npy", greedy_logits(model, tokens))
        print(f"{name}: {len(tokens)} prompt tokens")


if __name__ == "__main__":
    main()
