"""Writes data/drafts-*.npy: the logits behind each guess of transformers' MTP layer and Gemma assistant.

Each guess is worked out afresh from the whole text, with no cache that could be out of step.
Run from tests/, with reference/requirements.txt installed:  python -m reference.make_drafts [MODEL...]
"""

import sys

import numpy as np
import torch
from transformers.masking_utils import create_causal_mask, create_compression_mask
from transformers.modeling_layers import MtpLayer

from reference.networks import load_network
from reference.tiny_tokenizers import make_tokenizers
from support import checkpoints, drafters, tiny_models
from support.tensor_values import conditioned


def mtp_drafter(name, network):
    layers = drafters.layer_count(name)
    longer = load_network(*drafters.checkpoint(name, **drafters.block_as_layer(name))).model
    block = MtpLayer(longer.config, type(longer.layers[layers]), type(longer.norm), layers)
    block.mtp_block = longer.layers[layers]
    for part, tensor in drafters.mtp_tensors(name).items():
        weight = torch.tensor(conditioned(longer.config.model_type, part, tensor))
        getattr(block, part.replace("shared_head_norm", "post_norm")).weight.data = weight
    make_mask = create_causal_mask
    if name == "glm-dsa":
        make_mask = create_compression_mask
        # This kind of layer also returns its indexer's choice.
        block.mtp_block.register_forward_hook(lambda _layer, _inputs, outputs: outputs[0])

    def guesses(text):
        # As in transformers' MTPCandidateGenerator: each token but the first, with the state before it.
        tokens, states = text[1:], network.model(torch.tensor([text[:-1]])).last_hidden_state
        while True:
            embedded = network.model.embed_tokens(torch.tensor([tokens]))
            positions = torch.arange(1, len(tokens) + 1)[None]
            mask = make_mask(config=longer.config, inputs_embeds=embedded, attention_mask=None, cache=None)
            turns = longer.rotary_emb(embedded, position_ids=positions)
            state = block(embedded, states, turns, mask, positions, None)[:, -1:]
            logits = network.lm_head(state)[0, 0]
            yield logits
            tokens, states = [*tokens, int(logits.argmax())], torch.cat([states, state], dim=1)

    return guesses


def run_with_hooks(body, tokens, module, replacement=None):
    """Returns what a module gives, and the arguments that it gets beside its input. That may be replaced."""
    seen = {}

    def before(_module, arguments, named):
        seen["named"] = {key: value for key, value in named.items() if key != "hidden_states"}
        return None if replacement is None else ((replacement, *arguments[1:]), named)

    def after(_module, _arguments, output):
        seen["output"] = output[0] if isinstance(output, tuple) else output

    with module.register_forward_pre_hook(before, with_kwargs=True), module.register_forward_hook(after):
        body(torch.tensor([tokens]), use_cache=False)
    return seen["output"], seen["named"]


def composed_drafter(name, network):
    """transformers has no MTP for these, so the block is put together from its layers and norms."""
    longer = load_network(*drafters.checkpoint(name, **drafters.block_as_layer(name))).model
    layer, width = longer.layers[-1], network.config.hidden_size
    own = {part: torch.tensor(tensor) for part, tensor in drafters.mtp_tensors(name).items()}
    has_streams = name in ("deepseek4", "qwen4exp")

    def norm(x, weight):
        return torch.nn.functional.rms_norm(x, (width,), eps=network.config.rms_norm_eps) * weight.view(
            -1, width
        )

    def block(tokens, states):
        """States have an axis for their streams."""
        embedded = norm(network.model.embed_tokens(torch.tensor([tokens]))[:, :, None], own["enorm"])
        x = torch.cat([embedded.expand_as(states), norm(states, own["hnorm"])], dim=-1) @ own["eh_proj"].T
        if name != "glm5-next":
            return run_with_hooks(longer, tokens, layer, x if name == "deepseek4" else x.flatten(2))[
                0
            ].view_as(x)
        # This block has a plain residual, unlike the layers.
        x = x[:, :, 0]
        x = (
            x
            + layer.self_attn(layer.input_layernorm(x), **run_with_hooks(longer, tokens, layer.self_attn)[1])[
                0
            ]
        )
        return (x + layer.mlp(layer.post_attention_layernorm(x)))[:, :, None]

    def leave(streams):
        if name != "qwen4exp":
            return norm(
                longer.hc_head(streams)[:, :, None] if has_streams else streams, own["shared_head_norm"]
            )
        mixer = longer.hyper_connection_mixer
        mixer.hc_norm.weight.data = own["hc_head_norm"] - 1
        mixer.input_mix_weight_down.weight.data = own["hc_head_down"]
        mixer.input_mix_weight_up.weight.data = own["hc_head_up"]
        return mixer(streams.flatten(2))

    def guesses(text):
        source = network.model.layers[-1] if has_streams else network.model.norm
        tokens, states = (
            text[1:],
            run_with_hooks(network.model, text[:-1], source)[0].view(1, len(text) - 1, -1, width),
        )
        while True:
            streams = block(tokens, states)[:, -1:]
            logits = network.lm_head(leave(streams)).flatten()
            yield logits
            tokens = [*tokens, int(logits.argmax())]
            states = torch.cat([states, streams if has_streams else leave(streams)], dim=1)

    return guesses


def assistant_drafter(name, network):
    text_config, tensors, projections = drafters.assistant_checkpoint(name)
    config = {
        "model_type": "gemma4_assistant",
        "text_config": text_config,
        "backbone_hidden_size": network.config.hidden_size,
    }
    assistant = load_network(
        config, tensors | {f"{part}.weight": tensor for part, tensor in projections.items()}
    )

    def guesses(text):
        output = network.model(torch.tensor([text[:-1]]), return_shared_kv_states=True)
        # The next token's window has room for one position less than its size.
        seen = network.config.sliding_window - 1
        caches = dict(output.shared_kv_states)
        caches["sliding_attention"] = tuple(rows[:, :, -seen:] for rows in caches["sliding_attention"])
        token, state = text[-1], output.last_hidden_state[:, -1:]
        while True:
            result = assistant(
                inputs_embeds=torch.cat([network.model.embed_tokens(torch.tensor([[token]])), state], dim=-1),
                position_ids=torch.tensor([[len(text) - 1]]),
                shared_kv_states=caches,
            )
            yield result.logits[0, 0]
            token, state = int(result.logits.argmax()), result.last_hidden_state

    return guesses


def speculate(network, guesses, prompt):
    """Returns the logits behind all guesses, and the number accepted in each round."""
    text = list(prompt)
    for _ in range(drafters.GENERATED_TOKENS):
        logits = network(torch.tensor([text])).logits[0, -1]
        logits[text[-drafters.BANNED_TOKENS :]] = -torch.inf
        text.append(int(logits.argmax()))
    rows, accepted, known = [], [], len(prompt) + 1
    while (count := min(drafters.DRAFT_TOKENS, len(text) - known - 1)) > 0:
        draft = [logits for _, logits in zip(range(count), guesses(text[:known]), strict=False)]
        hits = [int(logits.argmax()) == token for logits, token in zip(draft, text[known:], strict=False)]
        accepted.append([*hits, False].index(False))
        rows += [logits[drafters.COLUMNS].numpy() for logits in draft]
        known += accepted[-1] + 1
    return np.stack(rows), accepted


@torch.no_grad()
def main():
    encoders = make_tokenizers()
    for name in sys.argv[1:] or [*drafters.WITH_MTP, *drafters.WITH_ASSISTANT]:
        network = load_network(*drafters.checkpoint(name))
        is_composed = network.config.model_type in checkpoints.BY_MODEL_TYPE
        with_mtp = composed_drafter if is_composed else mtp_drafter
        guesses = (with_mtp if name in drafters.WITH_MTP else assistant_drafter)(name, network)
        prompt = encoders[tiny_models.MODELS[name].tokenizer](drafters.PROMPT)
        rows, accepted = speculate(network, guesses, prompt)
        np.save(tiny_models.REFERENCE / f"drafts-{name}.npy", rows)
        print(f"{name}: accepted in each round: {accepted}")


if __name__ == "__main__":
    main()
