"""Trains tiny tokenizers, and writes them with the ids that their own libraries give."""

import inspect
import io
import json

import sentencepiece
import tokenizers
from gguf import TokenType
from tokenizers import pre_tokenizers, processors
from transformers import GemmaTokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN35_PATTERN

from support import texts, tiny_models, vocabularies

TRAINED_TOKENS = 1000
BOS, EOS = "<|begin_of_text|>", "<|im_end|>"
CONTROL = [BOS, "<|im_start|>", EOS]
USER_DEFINED = ["<think>"]

# As the models' publishers spell them.
DEEPSEEK_PATTERNS = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
    "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]
KIMI_PATTERN = (
    r"[\p{Han}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K_PATTERN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

GEMMA_CONTROL = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<|turn>", "<turn|>"]
GEMMA_MARKERS = [
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<tool_call|>",
    "<|tool_response>",
    "<tool_response|>",
    '<|"|>',
]


def write_json(name, value):
    lines = [
        f" {json.dumps(key)}: {json.dumps(part, ensure_ascii=False, separators=(',', ':'))}"
        for key, part in value.items()
    ]
    (tiny_models.REFERENCE / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def byte_level(use_regex):
    return pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def split_by(*patterns):
    splits = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in patterns]
    return pre_tokenizers.Sequence([*splits, byte_level(False)])


def encoder_of(tokenizer):
    return lambda text: tokenizer.encode(text).ids


def train_byte_pairs(training_texts):
    """Merges cross word boundaries here, so that a wrong split gives other ids."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TRAINED_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=5,
        show_progress=False,
    )
    tokenizer.train_from_iterator(training_texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merge leads to this one, so only a tokenizer that takes whole pieces finds it.
    model["vocab"]["Ġlighthouse"] = len(model["vocab"])
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def byte_pair_tokenizer(name, vocabulary, merges):
    llama3_pattern = inspect.signature(TikTokenConverter).parameters["pattern"].default
    splitters = {
        "gpt-2": byte_level(True),
        "smollm": pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), byte_level(True)]),
        "llama-bpe": split_by(llama3_pattern),
        "glm4": split_by(llama3_pattern),
        "qwen2": split_by(PRETOKENIZE_REGEX),
        "deepseek-v3": split_by(*DEEPSEEK_PATTERNS),
        "kimi-k2": split_by(KIMI_PATTERN),
        "qwen35": split_by(QWEN35_PATTERN),
        "gpt-4o": split_by(O200K_PATTERN),
        "minimax-m2": split_by(O200K_PATTERN),
    }
    whole_pieces = name in ("llama-bpe", "glm4", "kimi-k2", "gpt-4o")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, ignore_merges=whole_pieces))
    tokenizer.pre_tokenizer = splitters[name]
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.add_tokens(USER_DEFINED)
    if name in ("qwen2", "qwen35", "minimax-m2"):
        tokenizer.normalizer = tokenizers.normalizers.NFC()
    if name == "llama-bpe":
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{BOS} $A", special_tokens=[(BOS, tokenizer.token_to_id(BOS))]
        )
    return tokenizer


def make_byte_pairs(file_name, training_texts):
    vocabulary, merges = train_byte_pairs(training_texts)
    names = [name for name, file in vocabularies.FILES.items() if file == file_name]
    by_name = {name: byte_pair_tokenizer(name, vocabulary, merges) for name in names}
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
    samples = vocabularies.SAMPLES[file_name]
    # Each tokenizer.json, less the vocabulary and merges that are in the keys.
    files = {name: json.loads(tokenizer.to_str()) for name, tokenizer in by_name.items()}
    for file in files.values():
        del file["model"]["vocab"], file["model"]["merges"]
    ids = {name: [tokenizer.encode(text).ids for text in samples] for name, tokenizer in by_name.items()}
    write_json(file_name, {"keys": keys, "files": files, **ids})
    return {name: encoder_of(tokenizer) for name, tokenizer in by_name.items()}


def without_some_scripts(samples):
    """Training on these leaves characters that fall back to bytes."""
    return [text for text in samples if "渡" not in text and "🚢" not in text]


def make_sentencepiece():
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(without_some_scripts(texts.SAMPLES)),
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


def train_gemma():
    """As in the real vocabulary, a token may span spaces, but has only newlines or none."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex("\n+"), "isolated")
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=700, max_token_length=6, show_progress=False)
    tokenizer.train_from_iterator(without_some_scripts(texts.SAMPLES) + ["</s>"] * 9, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(merge) for merge in model["merges"]]


def make_gemma():
    trained, merges = train_gemma()
    types = (
        dict.fromkeys(GEMMA_CONTROL, TokenType.CONTROL)
        | dict.fromkeys(GEMMA_MARKERS, TokenType.USER_DEFINED)
        | {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
        | dict.fromkeys(trained, TokenType.NORMAL)
    )
    vocabulary = {spelling: token for token, spelling in enumerate(types)}
    tokenizer = GemmaTokenizer(vocabulary, merges, add_bos_token=True).backend_tokenizer
    tokenizer.add_special_tokens(GEMMA_CONTROL + GEMMA_MARKERS)
    keys = {
        "model": "gemma4",
        "tokens": list(types),
        "token_type": list(types.values()),
        "merges": [" ".join(merge) for merge in merges],
        "bos_token_id": vocabulary["<bos>"],
        "eos_token_id": vocabulary["<eos>"],
    }
    encode = encoder_of(tokenizer)
    write_json("gemma4", {"keys": keys, "gemma4": [encode(text) for text in vocabularies.SAMPLES["gemma4"]]})
    return {"gemma4": encode}


def make_tokenizers():
    """Returns each one's way from a text to ids."""
    return (
        make_byte_pairs("byte_pairs", texts.SAMPLES)
        # Repeated, so that merges reach across each place where a pattern might split them.
        | make_byte_pairs("script_pairs", texts.SAMPLES + 3 * texts.SCRIPT_SAMPLES)
        | make_sentencepiece()
        | make_gemma()
    )
