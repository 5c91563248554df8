"""Writes the tiny models as GGUF through the `gguf` package, whose writer and names owe nothing to ours."""

import re
from dataclasses import dataclass, field

import gguf
import numpy as np

from support import tiny_models
from support.gguf_keys import model_keys
from support.gguf_tensors import model_tensors
from support.vocabularies import tokenizer_keys


@dataclass
class Encoded:
    """A tensor that is already in its type."""

    type_id: int
    shape: tuple
    rows: np.ndarray


@dataclass
class GgufModel:
    """Keys and tensors that a test may change before it writes them."""

    family: str
    keys: dict
    tensors: dict = field(default_factory=dict)

    def write(self, path, matrix_type="F32", types=None, **writer_options):
        """Returns the path of the first file. `types` overrides the type of tensors that match a pattern."""
        writer = gguf.GGUFWriter(path, self.family, **writer_options)
        for key, value in self.keys.items():
            is_count = type(value) is int and 0 <= value < 2**32
            value_type = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            is_wide = type(value) is list and any(type(item) is int and item >= 2**31 for item in value)
            item_type = gguf.GGUFValueType.UINT64 if is_wide else None
            writer.add_key_value(key.replace("*", self.family), value, value_type, item_type)
        for name, tensor in self.tensors.items():
            if isinstance(tensor, Encoded):
                writer.add_tensor(name, tensor.rows.view(np.int8), tensor.shape, tensor.type_id)
                continue
            if tensor.dtype == np.int32:
                writer.add_tensor(name, tensor)
                continue
            is_matrix = tensor.ndim > 1 and tensor.shape[-1] % 32 == 0 and "ffn_gate_inp" not in name
            type_name = matrix_type if is_matrix else "F32"
            type_name = next(
                (t for pattern, t in (types or {}).items() if re.search(pattern, name)), type_name
            )
            tensor_type = gguf.GGMLQuantizationType[type_name]
            writer.add_tensor(name, gguf.quants.quantize(tensor, tensor_type), raw_dtype=tensor_type)
        first = writer.format_shard_names(path)[0]
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return first

    def fuse(self, parts, whole, axis):
        """Leaves alone the layers that lack the last part."""
        for name in self.names(rf"\.{parts[-1]}\."):
            pieces = [self.tensors.pop(name.replace(parts[-1], part)) for part in parts]
            self.tensors[name.replace(parts[-1], whole)] = np.concatenate(pieces, axis=axis)

    def names(self, pattern):
        names = [name for name in self.tensors if re.search(pattern, name)]
        assert names, f"no tensor matches {pattern}"
        return names

    def without(self, pattern):
        """Sets the tensors to 0, which deletes what they compute."""
        for name in self.names(pattern):
            self.tensors[name] = np.zeros_like(self.tensors[name])
        return self

    def remove(self, pattern):
        for name in self.names(pattern):
            del self.tensors[name]


def as_gguf(name, **config_changes):
    model = tiny_models.MODELS[name]
    config = model.config | config_changes
    return GgufModel(
        model.family,
        model_keys(model.family, config) | tokenizer_keys(model.tokenizer),
        model_tensors(model.family, config, tiny_models.make_tensors(config)),
    )


def reciting(model, prompt_token, spellings):
    """Makes a model answer with these tokens: its layers add nothing, and each token points to the next."""
    for tensor_name, tensor in model.tensors.items():
        tensor[...] = "norm" in tensor_name
    ids = [model.keys["tokenizer.ggml.tokens"].index(spelling) for spelling in [prompt_token, *spellings]]
    for step, (token, following) in enumerate(zip(ids, ids[1:], strict=False)):
        model.tensors["token_embd.weight"][token, step] = 1
        model.tensors["output.weight"][following, step] = 10
    return model
