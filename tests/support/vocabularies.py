"""The tiny tokenizers as GGUF keys."""

import gguf

from support import texts, tiny_models

# Each file under reference/data has one vocabulary, which these tokenizers share.
FILES = {
    "gpt-2": "byte_pairs",
    "smollm": "byte_pairs",
    "llama-bpe": "byte_pairs",
    "glm4": "byte_pairs",
    "qwen2": "byte_pairs",
    "deepseek-v3": "script_pairs",
    "kimi-k2": "script_pairs",
    "qwen35": "script_pairs",
    "gpt-4o": "script_pairs",
    "minimax-m2": "script_pairs",
    "sentencepiece": "sentencepiece",
    "gemma4": "gemma4",
}
# The texts whose ids each file holds.
SAMPLES = {
    "byte_pairs": texts.SAMPLES + texts.SAMPLES_WITH_SPECIAL_TOKENS,
    "script_pairs": texts.SAMPLES + texts.SAMPLES_WITH_SPECIAL_TOKENS + texts.SCRIPT_SAMPLES,
    "sentencepiece": texts.SAMPLES,
    "gemma4": texts.SAMPLES + texts.GEMMA_SAMPLES,
}


def tokenizer_keys(name):
    keys = tiny_models.read_reference(FILES[name])["keys"]
    if keys["model"] == "gpt2":
        keys["pre"] = name
    padding = tiny_models.VOCABULARY - len(keys["tokens"])
    keys["tokens"] += [f"[PAD{index}]" for index in range(padding)]
    keys["token_type"] += [int(gguf.TokenType.UNUSED)] * padding
    if "scores" in keys:
        keys["scores"] += [0.0] * padding
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
