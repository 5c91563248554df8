"""gpt-oss answers in a series of messages, each with a channel."""

import gguf
import pytest

from support.chat_models import TIDE, chatting, with_tokens
from support.gguf_files import reciting
from support.server import serving

# Like the published one, it shows one call of a message, and joins descriptions and defaults as strings.
TEMPLATE = """\
Effort {{ reasoning_effort }}.
{%- for tool in tools or [] %}{{ tool.function.name + ': ' + tool.function.description }}
{%- for spec in (tool.function.parameters or {}).get('properties', {}).values() if 'default' in spec %}
{{- ' usually ' + spec.default }}{% endfor %}{% endfor %}
{%- for message in messages %}<|start|>{{ message.role }}
{%- if message.tool_calls %}<|channel|>analysis<|message|>{{ message.thinking }}<|end|>
{{- message.tool_calls[0].function.name }}{{ message.tool_calls[0].function.arguments | tojson }}<|call|>
{%- else %}<|message|>{{ message.content }}<|end|>{% endif %}{% endfor %}<|turn|>"""
CONTROLS = ["<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|call|>", "<|return|>", "<|turn|>"]
QUESTION = [{"role": "user", "content": "Tide?"}]
TOOLS = [{"type": "function", "function": TIDE}]


def saying(path, script):
    model = with_tokens(chatting(template=TEMPLATE), CONTROLS, gguf.TokenType.CONTROL)
    return serving(reciting(with_tokens(model, script), "<|turn|>", script).write(path / "m.gguf"), ranks=1)


def answer(server, **fields):
    body = {"messages": QUESTION, "max_tokens": 40, "temperature": 0} | fields
    return server.json("/v1/chat/completions", body)["choices"][0]["message"]


def prompt(server, messages=QUESTION, **fields):
    return server.json("/apply-template", {"messages": messages} | fields)["prompt"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    script = ["<|channel|>", "commentary", "<|message|>", "Wait.", "<|end|>", "<|start|>"]
    script += ["assistant<|channel|>final<|message|>", "It is 4 m.", "<|return|>"]
    with saying(tmp_path_factory.mktemp("harmony"), script) as started:
        yield started


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"tools": TOOLS, "tool_choice": "none"},
        {"tools": [{"type": "function", "function": TIDE | {"strict": True}}]},
    ],
    ids=["free", "no-calls", "strict"],
)
def test_commentary_may_lead_to_a_final_message(server, fields):
    assert answer(server, **fields)["content"] == "Wait.\n\nIt is 4 m."


def test_each_call_of_a_history_comes_before_its_result(server):
    calls = [
        {"id": port, "type": "function", "function": {"name": "tide", "arguments": f'{{"port": "{port}"}}'}}
        for port in "AB"
    ]
    history = [
        *QUESTION,
        {"role": "assistant", "content": "So.", "reasoning_content": "Look.", "tool_calls": calls},
    ]
    history += [{"role": "tool", "tool_call_id": port, "content": f"at {port}"} for port in "BA"]
    text = prompt(server, history, tools=TOOLS)
    places = [text.index(part) for part in ["Look.\n\nSo.", '"A"', "at A", '"B"', "at B"]]
    assert places == sorted(places)


def test_a_tool_needs_no_description_and_may_have_any_default(server):
    days = {"type": "integer", "enum": [1, 2], "default": 1}
    function = {"name": "f", "description": None, "parameters": {"properties": {"days": days}}}
    assert "f:  usually 1" in prompt(server, tools=[{"type": "function", "function": function}])


def test_an_effort_becomes_one_that_the_model_knows(server):
    for asked, given in {"none": "low", "medium": "medium", "xhigh": "high"}.items():
        assert prompt(server, reasoning_effort=asked).startswith(f"Effort {given}.")


def test_the_reasoning_budget_holds_when_the_model_reasons_again(tmp_path):
    script = ["<|channel|>analysis<|message|>", "one ", "two ", "three ", "<|end|>", "<|start|>"]
    script += ["assistant<|channel|>analysis<|message|>", "four ", "<|message|>", "4 m", "<|return|>"]
    with saying(tmp_path, script) as server:
        message = answer(server, reasoning_budget=2)
    assert (message["reasoning_content"], message["content"]) == ("one two", "4 m")
