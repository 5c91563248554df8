"""The tiny tokenizers as GGUF keys."""

import gguf

from support import tiny_models


def tokenizer_keys(name):
    if name == "sentencepiece":
        keys = tiny_models.read_reference("sentencepiece")["keys"]
    else:
        reference = tiny_models.read_reference("byte_pairs")
        keys = reference["keys"] | {"pre": name}
    padding = tiny_models.VOCABULARY - len(keys["tokens"])
    keys["tokens"] += [f"[PAD{index}]" for index in range(padding)]
    keys["token_type"] += [int(gguf.TokenType.UNUSED)] * padding
    if "scores" in keys:
        keys["scores"] += [0.0] * padding
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
