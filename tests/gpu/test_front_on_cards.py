"""Several models behind one address, on cards."""

from support import fronts, gpus
from support.chat_models import chatting


def test_each_model_gets_a_card_and_tells_the_context_that_fitted_it(tmp_path):
    fronts.write_models(tmp_path)
    long = chatting("qwen3moe")
    long.keys["*.context_length"] = 2**22
    long.write(tmp_path / "qwen.gguf")
    preset = "[*]\nload-on-startup = 1\nngl = auto\n[glm]\nm = MODELS/glm.gguf\n[qwen]\nm = MODELS/qwen.gguf"
    launch = {"program": gpus.EMULATED, "environment": {"CUDA_VISIBLE_DEVICES": "0,1"}}
    with fronts.with_preset(tmp_path, preset, "--gpu-memory", 350, **launch) as front:
        models = {model["id"]: model for model in front.json("/v1/models")["data"]}
        assert sorted(model["gpus"] for model in models.values()) == [[0], [1]]
        for name, model in models.items():
            front.logged(rf"\[{name}\] CUDA{model['gpus'][0]}, ")
            assert front.complete("High water", model=name)["tokens_predicted"] == 4
        shortened = front.logged(r"\[qwen\] the context is (\d+) tokens, not 4194304")
        assert models["qwen"]["max_model_len"] == int(shortened[1])
