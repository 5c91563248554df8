"""Tiny models that chat in GLM's dialect."""

import gguf

from support.gguf_files import as_gguf, reciting

TEMPLATE = """\
{% if tools %}<|system|>{% for tool in tools %}{{ tool | tojson }}{% endfor %}{% endif %}
{% for message in messages %}
{% if message.role == 'assistant' %}<|assistant|>
{%- if message.tool_calls %}<think>{{ message.reasoning_content }}{% endif %}</think>{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>{{ call.function.name }}
{%- for key, value in call.function.arguments.items() %}<arg_key>{{ key }}</arg_key><arg_value>
{{- value if value is string else value | tojson }}</arg_value>{% endfor %}</tool_call>{% endfor %}
{% elif message.role == 'tool' %}<|observation|>{{ message.content }}
{%- else %}<|{{ message.role }}|>{{ message.content }}{% endif %}
{% endfor %}
{% if messages[-1].role == 'tool' %}<|observed|><think>
{%- else %}<|assistant|>{{ '</think>' if enable_thinking is false else '<think>' }}{% endif %}"""

TIDE = {
    "name": "tide",
    "description": "The tide at a port",
    "parameters": {
        "type": "object",
        "properties": {"port": {"type": "string"}, "days": {"type": "integer"}},
        "required": ["port"],
    },
}
CALL = [
    "<tool_call>",
    "tide<arg_key>po",
    "rt</arg_key><arg_value>00",
    '123 "é"',
    "</arg_value><arg_key>days</arg_key><arg_value>2</arg_value>",
    "</tool_call>",
]
ARGUMENTS = {"port": '00123 "é"', "days": 2}
MARKUP = "<img src=x onerror=alert(1)>"
TIDE_SCRIPT = [
    *["Look it", " up.", "</think>", *CALL, "<|observation|>"],
    *["<|observed|><think>", "Now I know.", "</think>It is", " 4 m high.", "<|user|>"],
]


def with_tokens(model, spellings, token_type=gguf.TokenType.USER_DEFINED):
    """Each that is new takes the place of an unused token."""
    tokens, types = model.keys["tokenizer.ggml.tokens"], model.keys["tokenizer.ggml.token_type"]
    for spelling in spellings:
        if spelling not in tokens:
            index = types.index(gguf.TokenType.UNUSED)
            tokens[index], types[index] = spelling, int(token_type)
    return model


def chatting(name="glm4moe", template=TEMPLATE):
    """Its weights are random."""
    model = with_tokens(as_gguf(name), ["<think>", "</think>", "<tool_call>", "</tool_call>"])
    model.keys["tokenizer.chat_template"] = template
    return model


def scripted(script=TIDE_SCRIPT):
    """It says the script after "<think>", up to a stop token."""
    return reciting(with_tokens(chatting(), script), "<think>", script)
