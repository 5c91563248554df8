"""Chat templates, with transformers as the reference."""

import json

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support import numoe
from support.chat_models import TEMPLATE, TIDE, chatting
from support.server import serving

FEATURES = """\
{%- macro show(value, depth=0) -%}
  {%- if value is mapping -%}
    { {%- for key, inner in value | dictsort %}
    {{ key | upper }}:{{ show(inner, depth=depth + 1) }}{% endfor -%} }
  {%- else %}{{ value }}{% endif -%}
{%- endmacro %}
{% set state = namespace(last=-1) %}
{% for message in messages[::-1] %}
    {% if message.role == 'user' %}
        {% set state.last = loop.revindex0 %}
        {% break %}
    {% endif %}
{% endfor %}
{{ strftime_now('%Y') }} {{ state.last }} {{ mood | default('calm') }} {{ documents }}
{{ eos_token is defined }}
{{ tools | tojson }}{{ tools | tojson(indent=2, ensure_ascii=true) }}{{ tools | tojson(sort_keys=true) }}
{% for message in messages %}
  {% generation %}
  {{ message.content.split('\\n', 1)[0].strip() ~ message.reasoning_content }}{% endgeneration %}
  {% for call in message.tool_calls %}{{ call.id }}{{ show(call.function.arguments) }}{% endfor %}
{% endfor %}
{% if add_generation_prompt %}Go:{% endif %}
"""
TOOLS = [{"type": "function", "function": TIDE | {"description": "<é> & 'so' \U0001f30a"}}]
VALUES = {"z": 1.0, "port": "Brest\r\n", "deep": {"b": True, "a": None}, "big": 2**63, "small": 1e-7}
QUESTION = [{"role": "user", "content": "Tide?"}]


def conversation(arguments):
    call = {"id": "call_1", "type": "function", "function": {"name": "tide", "arguments": arguments}}
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": " Tide {{ 1 + 1 }}?\u2028\nPlease\0"},
        {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "4 m"},
        {"role": "system", "content": "Use feet."},
        {"role": "user", "content": "And?"},
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chatting().write(tmp_path_factory.mktemp("templates") / "m.gguf")


def prompt(server, messages, **fields):
    return server.json("/apply-template", {"messages": messages} | fields)["prompt"]


@pytest.mark.parametrize("template", [TEMPLATE, FEATURES], ids=["glm", "features"])
@pytest.mark.parametrize("tools", [TOOLS, None], ids=["tools", "none"])
def test_a_prompt_is_as_transformers_renders_it(model, template, tools):
    variables = {"mood": "wild", "enable_thinking": False}
    [expected], _ = render_jinja_template(
        [conversation(VALUES)],
        tools,
        chat_template=template,
        add_generation_prompt=True,
        eos_token="",
        **variables,
    )
    with serving(
        model,
        "--chat-template",
        template,
        "--chat-template-kwargs",
        '{"mood": "wild", "eos_token": ""}',
        ranks=1,
    ) as server:
        actual = prompt(
            server,
            conversation(json.dumps(VALUES)),
            tools=tools,
            chat_template_kwargs={"enable_thinking": False},
        )
    assert actual == expected


def test_clients_habits_give_the_same_prompt(model):
    plain = [{"role": "system", "content": "Hi"}, {"role": "assistant", "content": ""}, *QUESTION]
    parts = [{"type": "text", "text": text} for text in ("Ti", "de?")]
    habitual = [
        {"role": "developer", "content": "Hi", "new": 1},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "user", "content": parts},
    ]
    with serving(model, "--reasoning-budget", 0, ranks=1) as server:
        assert prompt(server, habitual, unknown={}) == prompt(server, plain)
        assert prompt(server, QUESTION) == "<|user|>Tide?<|assistant|></think>"
        assert prompt(server, [*QUESTION, {"role": "assistant", "content": "It is"}]).endswith(
            "?<|assistant|></think>It is"
        )


def test_a_later_system_message_joins_the_users_if_the_template_refuses_it(model):
    template = (
        "{% for m in messages %}{{ raise_exception('first only') if m.role == 'system' and not loop.first }}"
        "[{{ m.role }}:{{ m.content }}]{% endfor %}"
    )
    roles = ["system", "developer", "user", "assistant", "system", "user"]
    with serving(model, "--chat-template", template, ranks=1) as server:
        text = prompt(server, [{"role": role, "content": str(index)} for index, role in enumerate(roles)])
    assert text == "[system:0\n\n1][user:2][assistant:3][user:4\n\n5]"


@pytest.mark.parametrize(
    "saved",
    [TEMPLATE, "\ufeff" + TEMPLATE.replace("\n", "\r\n") + "\r\n", json.dumps({"chat_template": TEMPLATE})],
    ids=["clean", "windows", "config"],
)
def test_a_template_file_as_people_save_it(model_file, tmp_path, saved):
    (tmp_path / "my template").write_bytes(saved.encode())
    with serving(model_file("glm4moe"), "--chat-template-file", tmp_path / "my template", ranks=1) as server:
        assert prompt(server, QUESTION) == "<|user|>Tide?<|assistant|><think>"


def test_a_broken_template_is_refused_before_the_load(model):
    assert "line 2" in numoe.refusal("serve", "-m", model, "--chat-template", "a\n{% if %}")
    assert "only chatml" in numoe.refusal("serve", "-m", model, "--chat-template", "llama3")
    assert "JSON object" in numoe.refusal("serve", "-m", model, "--chat-template-kwargs", "a=1")


@pytest.mark.parametrize(
    ("name", "text"), [("t.json", '{"bos_token": "<s>", "chat_te'), ("t", '{"chat_template": "{{ 1 }}",}')]
)
def test_broken_json_is_not_taken_for_jinja(model, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert "not valid JSON" in numoe.refusal("serve", "-m", model, "--chat-template-file", tmp_path / name)


def test_a_template_cannot_run_away(model):
    faults = {
        "no tides today": "{{ raise_exception('no tides today') }}",
        "more than 5 s": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "too much memory": "{{ fault * 2000000000 }}",
        "unsafe": "{{ messages.__class__.__name__ }}",
    }
    template = (
        "".join(f"{{% if fault == '{cause}' %}}{text}{{% endif %}}" for cause, text in faults.items())
        + "fine"
    )
    with serving(model, "--chat-template", template, ranks=1) as server:
        for cause in faults:
            body = {"messages": QUESTION, "chat_template_kwargs": {"fault": cause}}
            assert cause in server.error(400, "/v1/chat/completions", body)["message"]
            assert prompt(server, QUESTION) == "fine"


def test_thinking_is_on_unless_someone_turns_it_off(model):
    template = ("--chat-template", "{{ 'on' if enable_thinking | default(false) else 'off' }}")
    with serving(model, *template, ranks=1) as server:
        assert (prompt(server, QUESTION), prompt(server, QUESTION, reasoning_effort="none")) == ("on", "off")
    with serving(model, *template, "--chat-template-kwargs", '{"enable_thinking": false}', ranks=1) as server:
        assert (prompt(server, QUESTION), prompt(server, QUESTION, reasoning_effort="low")) == ("off", "on")


@pytest.mark.parametrize("variable", ["reasoning_effort", "thinking_effort"])
def test_an_effort_that_a_template_refuses_becomes_the_nearest(model, variable):
    template = (
        f"{{% set effort = {variable} | default('low') %}}"
        "{{ effort if effort in ['low', 'medium', 'xhigh'] else raise_exception('no such effort') }}"
    )
    with serving(model, "--chat-template", template, ranks=1) as server:
        for asked, given in {"minimal": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}.items():
            assert prompt(server, QUESTION, reasoning_effort=asked) == given


def test_a_template_is_told_what_the_answer_must_be(model):
    template = "{{ tool_choice | default('free') }} {{ response_format | default(none) | tojson }}"
    described = {"type": "json_schema", "json_schema": {"schema": TIDE["parameters"]}}
    with serving(model, "--chat-template", template, ranks=1) as server:
        assert prompt(server, QUESTION, tools=TOOLS) == "free null"
        for choice in ("none", "required"):
            assert prompt(server, QUESTION, tools=TOOLS, tool_choice=choice) == f"{choice} null"
        for asked in ({"type": "json_object"}, described):
            assert prompt(server, QUESTION, response_format=asked) == f"free {json.dumps(asked)}"


def test_tools_that_a_message_declares_join_the_others(model):
    template = "{{ tools | map(attribute='function.name') | join(' ') }} {{ messages | length }}"
    later = {"role": "system", "tools": [{"type": "function", "function": {"name": "later"}}]}
    names = " ".join(tool["function"]["name"] for tool in TOOLS)
    with serving(model, "--chat-template", template, ranks=1) as server:
        assert prompt(server, [later, *QUESTION, later], tools=TOOLS) == f"{names} later 1"
        assert prompt(server, [later | {"content": "Be brief"}, *QUESTION]) == "later 2"
