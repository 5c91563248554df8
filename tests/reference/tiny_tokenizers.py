"""Trains tiny tokenizers, and writes them with the ids that their own libraries give."""

import inspect
import io
import json

import sentencepiece
import tokenizers
from gguf import TokenType
from tokenizers import pre_tokenizers, processors
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from support import texts, tiny_models

TRAINED_TOKENS = 1000
BOS, EOS = "<|begin_of_text|>", "<|im_end|>"
CONTROL = [BOS, "<|im_start|>", EOS]
USER_DEFINED = ["<think>"]


def write_json(name, value):
    lines = [
        f" {json.dumps(key)}: {json.dumps(part, ensure_ascii=False, separators=(',', ':'))}"
        for key, part in value.items()
    ]
    (tiny_models.REFERENCE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def byte_level(use_regex):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def train_byte_pairs():
    """Merges cross word boundaries here, so that a wrong split gives other ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TRAINED_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=5,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts.SAMPLES, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merge leads to this one, so only a tokenizer that takes whole pieces finds it.
    model["vocab"]["Ġlighthouse"] = len(model["vocab"])
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def byte_pair_tokenizers(vocabulary, merges):
    def split_by(pattern):
        return pre_tokenizers.Sequence(
            [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated"), byte_level(False)]
        )

    llama3_pattern = inspect.signature(TikTokenConverter).parameters["pattern"].default
    splitters = {
        "gpt-2": byte_level(True),
        "smollm": pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level(True)]),
        "llama-bpe": split_by(llama3_pattern),
        "glm4": split_by(llama3_pattern),
        "qwen2": split_by(PRETOKENIZE_REGEX),
    }
    result = {}
    for name, splitter in splitters.items():
        model = tokenizers.models.BPE(vocabulary, merges, ignore_merges=name in ("llama-bpe", "glm4"))
        tokenizer = result[name] = tokenizers.Tokenizer(model)
        tokenizer.pre_tokenizer = splitter
        tokenizer.add_special_tokens(CONTROL)
        tokenizer.add_tokens(USER_DEFINED)
    result["qwen2"].normalizer = tokenizers.normalizers.NFC()
    bos = (BOS, result["llama-bpe"].token_to_id(BOS))
    result["llama-bpe"].post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", special_tokens=[bos]
    )
    return result


def make_byte_pairs():
    vocabulary, merges = train_byte_pairs()
    by_name = byte_pair_tokenizers(vocabulary, merges)
    tokens = sorted(vocabulary, key=vocabulary.get) + CONTROL + USER_DEFINED
    types = (
        [TokenType.NORMAL] * len(vocabulary) + [TokenType.CONTROL] * len(CONTROL) + [TokenType.USER_DEFINED]
    )
    keys = {
        "model": "gpt2",
        "tokens": tokens,
        "token_type": types,
        "merges": [" ".join(merge) for merge in merges],
    }
    keys |= {"bos_token_id": tokens.index(BOS), "eos_token_id": tokens.index(EOS)}
    samples = texts.SAMPLES + texts.SAMPLES_WITH_SPECIAL_TOKENS
    # Each tokenizer.json, less the vocabulary and merges that are in the keys.
    files = {name: json.loads(tokenizer.to_str()) for name, tokenizer in by_name.items()}
    for file in files.values():
        del file["model"]["vocab"], file["model"]["merges"]
    ids = {name: [tokenizer.encode(text).ids for text in samples] for name, tokenizer in by_name.items()}
    write_json("byte_pairs", {"keys": keys, "files": files, **ids})
    return {
        name: lambda text, tokenizer=tokenizer: tokenizer.encode(text).ids
        for name, tokenizer in by_name.items()
    }


def make_sentencepiece():
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        # Leaving some scripts out makes their characters fall back to bytes.
        sentence_iterator=iter(text for text in texts.SAMPLES if "渡" not in text and "🚢" not in text),
        model_writer=stored,
        model_type="bpe",
        vocab_size=800,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue(), add_bos=True)
    kinds = {
        TokenType.UNKNOWN: model.is_unknown,
        TokenType.CONTROL: model.is_control,
        TokenType.BYTE: model.is_byte,
    }
    every = range(len(model))
    keys = {
        "model": "llama",
        "tokens": [model.id_to_piece(token) for token in every],
        "token_type": [
            next((kind for kind, test in kinds.items() if test(token)), TokenType.NORMAL) for token in every
        ],
        "scores": [model.get_score(token) for token in every],
        "bos_token_id": model.bos_id(),
        "eos_token_id": model.eos_id(),
    }
    write_json(
        "sentencepiece", {"keys": keys, "sentencepiece": [model.encode(text) for text in texts.SAMPLES]}
    )
    return {"sentencepiece": model.encode}


def make_tokenizers():
    """Returns each one's way from a text to ids."""
    return make_byte_pairs() | make_sentencepiece()
