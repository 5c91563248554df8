"""Loads tiny checkpoints into transformers."""

import json
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.numpy import save_file
from transformers.modeling_outputs import CausalLMOutput

from support import checkpoints


class WithHead(torch.nn.Module):
    """A text model with its output matrix, which transformers has for some only beside their vision model."""

    def __init__(self, config):
        super().__init__()
        self.config = transformers.AutoConfig.for_model(**config)
        self.model = transformers.AutoModel.from_config(
            self.config, dtype=torch.float32, attn_implementation="eager"
        )
        self.lm_head = torch.nn.Linear(self.config.hidden_size, self.config.vocab_size, bias=False)

    def forward(self, tokens):
        return CausalLMOutput(logits=self.lm_head(self.model(tokens, use_cache=False).last_hidden_state))


def load_network(config, tensors):
    if config["model_type"] in checkpoints.BY_MODEL_TYPE:
        network = WithHead(config)
        tied = {"lm_head.weight": tensors["model.embed_tokens.weight"]}
        network.load_state_dict({name: torch.tensor(tensor) for name, tensor in (tied | tensors).items()})
        return network.eval()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        save_file(tensors, Path(folder) / "model.safetensors", metadata={"format": "pt"})
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
    assert not any(report.values()), report
    return network
