import pytest
from structlog.testing import capture_logs

from runtime.chat.sources import CHATML
from runtime.errors import RequestError, StartupError
from runtime.output.syntaxes import TOOL_SYNTAXES
from runtime.request.prompts import Message, Tool, ToolCall, ToolChoice
from tests.chat.round_trip import ARGUMENTS, TOOL, read_back
from tests.chat.support import WEATHER, assistant, chat_format, render, result, system, user

QWEN3 = "Qwen-Qwen3-0.6B"
NEMO = "mistralai-Mistral-Nemo-Instruct-2407"
GPT_OSS = "openai-gpt-oss-120b"


def test_a_model_without_a_template_gets_chatml_and_a_warning(real_vocabulary):
    with capture_logs() as logs:
        assert chat_format(real_vocabulary("llama-spm")).source == CHATML
    assert any("no chat template" in log["event"] for log in logs)


def test_a_template_can_be_named(bytes_vocabulary):
    assert chat_format(bytes_vocabulary, "chatml").source == CHATML
    assert render(chat_format(bytes_vocabulary, "gemma"), user("Hi")).text.endswith("<start_of_turn>model\n")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"source": "lama3"}, "'lama3' is neither Jinja nor one of: .*llama3"),
        ({"chat_template_file": "absent.jinja"}, "cannot read absent.jinja"),
        ({"tool_syntax": "hermez"}, "--tool-syntax hermez is none of: .*hermes"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(bytes_vocabulary, settings, words):
    with pytest.raises(StartupError, match=words):
        chat_format(bytes_vocabulary, **settings)


def test_the_tool_use_variant_serves_requests_with_tools(bytes_vocabulary, real_format, monkeypatch):
    templates = {"tokenizer.chat_template": CHATML, "tokenizer.chat_template.tool_use": real_format("GLM-4.6").source}
    monkeypatch.setattr(bytes_vocabulary, "metadata", templates.get)
    chat = chat_format(bytes_vocabulary)
    assert (chat.tool_syntax, chat.tools_native) == ("glm", True)
    assert render(chat, user("Hi")).text.startswith("<|im_start|>")
    assert render(chat, user("Hi"), tools=(WEATHER,)).text.startswith("[gMASK]")


@pytest.mark.parametrize(
    ("name", "tool_syntax", "reasoning_syntax", "lead"),
    [
        ("Qwen-Qwen2.5-7B-Instruct", "hermes", None, ""),
        (QWEN3, "hermes", "think", ""),
        ("Qwen3-Coder", "qwen3-coder", None, ""),
        ("Qwen3.5-4B", "qwen3-coder", "think", "<think>\n"),
        ("meta-llama-Llama-3.3-70B-Instruct", "llama3", None, ""),
        (NEMO, "mistral-nemo", None, ""),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "mistral", "mistral", ""),
        ("deepseek-ai-DeepSeek-V3.1", "deepseek-v3.1", "think", "<think>"),
        ("deepseek-ai-DeepSeek-V4", "deepseek-v4", "think", "<think>"),
        (GPT_OSS, "harmony", "harmony", "<|start|>assistant"),
        ("MiniMax-M2", "minimax-m2", "think", "<think>\n"),
        ("google-gemma-4-31B-it", "gemma4", "gemma4", ""),
        ("ibm-granite-granite-3.3-2B-Instruct", "granite-3", "granite-3", ""),
        ("meetkai-functionary-medium-v3.2", "functionary-3.2", None, ">>>"),
    ],
)
def test_the_syntaxes_and_the_lead_come_from_the_template(real_format, name, tool_syntax, reasoning_syntax, lead):
    output = render(real_format(name), user("Hi"), tools=(WEATHER,)).output
    assert (output.tool_syntax, output.reasoning_syntax, output.lead) == (tool_syntax, reasoning_syntax, lead)


def test_a_template_that_drops_calls_gets_the_syntax_whose_token_the_model_has(vocabulary_with, template_file):
    vocabulary = vocabulary_with("<|tool_call_start|>", "<|im_start|>", "<|im_end|>")
    chat = chat_format(vocabulary, chat_template_file=template_file("LFM2.5-Instruct"))
    text = render(chat, user("Hi"), assistant("", "Oslo"), result("Sun"), tools=(WEATHER,)).text
    assert '<|tool_call_start|>[weather(city="Oslo")]<|tool_call_end|>' in text
    assert text.count(WEATHER.description) == 1


@pytest.mark.parametrize("syntax", TOOL_SYNTAXES)
def test_past_calls_can_be_written_in_any_syntax(bytes_vocabulary, syntax):
    assert read_back(chat_format(bytes_vocabulary, tool_syntax=syntax), ARGUMENTS) == [(TOOL.name, ARGUMENTS)]


def test_tools_that_a_template_ignores_are_offered_in_its_own_syntax(real_format):
    chat = real_format("deepseek-ai-DeepSeek-V3.1")
    text = render(chat, system("Be brief."), user("Hi"), tools=(WEATHER,)).text
    assert not chat.tools_native
    assert text.index("Be brief.") < text.index("function_name<｜tool▁sep｜>") < text.index(WEATHER.description)


def test_a_schema_that_trips_the_template_is_offered_all_the_same(real_format):
    tool = Tool("odd", "An odd one", {"type": "object", "properties": {"value": {"type": [{}], "items": 3}}})
    tool.parameters["properties"]["anything"] = True
    for name in ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "google-gemma-4-31B-it", GPT_OSS):
        assert "An odd one" in render(real_format(name), user("Hi"), tools=(tool,)).text


def test_forbidding_calls_leaves_the_prompt_as_it_was(real_format):
    auto, none = (
        render(real_format(QWEN3), user("Hi"), tools=(WEATHER,), tool_choice=ToolChoice(mode))
        for mode in ("auto", "none")
    )
    assert none.tokens == auto.tokens
    assert none.output.tool_choice.mode == "none"


def test_the_spacing_of_replayed_arguments_does_not_change_the_prompt(real_format):
    def with_arguments(text):
        call = Message("assistant", calls=(ToolCall("a", "weather", text),))
        return render(real_format(QWEN3), user("Hi"), call, result("Sun"), tools=(WEATHER,)).text

    assert with_arguments('{"city":"Oslo"}') == with_arguments('{ "city": "Oslo" }')
    assert '"arguments": {"city": "Os}' in with_arguments('{"city": "Os')
    assert '"arguments": {}' in with_arguments("")


@pytest.mark.parametrize(("name", "call_id"), [(NEMO, "call00001"), ("moonshotai-Kimi-K2", "functions.weather:1")])
def test_a_call_and_its_result_share_an_id_that_the_template_takes(real_format, name, call_id):
    messages = (user("Hi"), assistant("", "Oslo", "Bergen"), result("Rain", "Bergen"), result("Sun", "Oslo"))
    text = render(real_format(name), *messages, tools=(WEATHER,)).text
    assert text.count(call_id) == 2
    assert text.index("Sun") < min(text.rindex(call_id), text.index("Rain"))


@pytest.mark.parametrize("name", [QWEN3, GPT_OSS, "mistralai-Ministral-3-14B-Reasoning-2512"])
def test_reasoning_is_replayed_alike_as_a_field_and_as_think_text(real_format, name):
    as_field, as_text = (
        render(real_format(name), user("Hi"), turn, result("Sun"), tools=(WEATHER,)).text
        for turn in (assistant("", "Oslo", reasoning="Look it up"), assistant("<think>\nLook it up\n</think>", "Oslo"))
    )
    assert "Look it up" in as_field
    assert as_text == as_field


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        (QWEN3, "<think>\n\n</think>\n\n"),
        ("GLM-4.7-Flash", "</think>"),
        ("Kimi-K3", "<|open|>response<|sep|>"),
        ("MiniMax-M2", "<think>\n</think>"),
    ],
)
def test_thinking_can_be_turned_off_whatever_the_templates_switch(real_format, name, ending):
    rendered = render(real_format(name), user("Hi"), thinking=False)
    assert rendered.output.lead == ending
    assert rendered.text.endswith(ending)


def test_a_request_overrides_the_servers_thinking(bytes_vocabulary, template_file):
    for settings in ({"reasoning": "off"}, {"chat_template_kwargs": {"enable_thinking": False}}):
        chat = chat_format(bytes_vocabulary, chat_template_file=template_file(QWEN3), **settings)
        assert "</think>" in render(chat, user("Hi")).text
        assert "</think>" not in render(chat, user("Hi"), thinking=True).text
        assert "</think>" not in render(chat, user("Hi"), template_kwargs={"enable_thinking": True}).text


def test_an_effort_becomes_the_nearest_that_the_template_takes(real_format):
    assert "Reasoning: high" in render(real_format(GPT_OSS), user("Hi"), effort="high").text
    assert "Reasoning: low" in render(real_format(GPT_OSS), user("Hi"), thinking=False).text
    assert "thinking_effort=high" in render(real_format("Kimi-K3"), user("Hi"), effort="medium").text


def test_the_servers_effort_holds_until_a_request_has_its_own(bytes_vocabulary, template_file):
    kwargs = {"reasoning_effort": "minimal"}
    chat = chat_format(bytes_vocabulary, chat_template_file=template_file("Kimi-K3"), chat_template_kwargs=kwargs)
    assert "thinking_effort=low" in render(chat, user("Hi"), thinking=True).text
    assert "thinking_effort=high" in render(chat, user("Hi"), effort="high").text


def test_a_prefill_follows_its_reasoning_or_goes_on_with_it(real_format):
    answer = render(real_format(QWEN3), user("Hi"), assistant("Well, ", reasoning="Hm"))
    assert answer.text.endswith("assistant\n<think>\nHm\n</think>\n\nWell, ")
    for name in (QWEN3, "Qwen3.5-4B"):
        thought = render(real_format(name), user("Hi"), assistant(reasoning="Hm"))
        assert thought.text.endswith(f"assistant\n{thought.output.lead}")
        assert thought.output.lead.split() in (["<think>Hm"], ["<think>", "Hm"])


@pytest.mark.parametrize("prefill", ["<think>", "<think>\nLet me ", "<think>\n\n</think>\n\n", "<think>Hm</think> So"])
def test_a_prefill_that_opens_with_the_think_tag_is_kept_as_written(real_format, prefill):
    for name in (QWEN3, "Qwen3.5-4B"):
        rendered = render(real_format(name), user("Hi"), assistant(prefill))
        assert rendered.text.endswith(f"assistant\n{prefill}")
        assert rendered.output.lead == prefill


def test_prefill_can_be_turned_off_and_asked_for(bytes_vocabulary):
    chat = chat_format(bytes_vocabulary, prefill_assistant=False)
    assert render(chat, user("Hi"), assistant("Well")).text.endswith("Well<|im_end|>\n<|im_start|>assistant\n")
    assert render(chat, user("Hi"), assistant("Well"), continue_final=True).text.endswith("assistant\nWell")


@pytest.mark.parametrize("messages", [[assistant("A"), assistant("B")], [assistant("A", "Oslo")]])
def test_an_interrupted_history_gets_a_turn_of_its_own(bytes_vocabulary, messages):
    text = render(chat_format(bytes_vocabulary), user("Hi"), *messages).text
    assert text.endswith("<|im_end|>\n<|im_start|>assistant\n")
    assert all(message.content in text for message in messages)


@pytest.mark.parametrize("messages", [[], [assistant("A", "Oslo")]])
def test_what_cannot_be_continued_is_refused(bytes_vocabulary, messages):
    with pytest.raises(RequestError, match="only an assistant's message without tool calls"):
        render(chat_format(bytes_vocabulary), user("Hi"), *messages, continue_final=True)


def test_boundaries_fall_at_the_end_of_each_turn(real_vocabulary, template_file):
    vocabulary = real_vocabulary("qwen2")
    chat = chat_format(vocabulary, chat_template_file=template_file(QWEN3))
    calls = (assistant("", "Oslo", "Bergen"), result("Sun", "Oslo"), result("Rain", "Bergen"))
    rendered = render(chat, system("Be brief."), user("user"), *calls, assistant("Mixed"), user(""), tools=(WEATHER,))
    texts = [vocabulary.detokenize(rendered.tokens[:boundary]) for boundary in rendered.boundaries]
    endings = ["</tool_call><|im_end|>", "user\nuser<|im_end|>", "}\n</tool_call><|im_end|>", "Sun"]
    endings += ["Rain\n</tool_response><|im_end|>", "Mixed<|im_end|>", "user\n<|im_end|>"]
    assert [text[-len(ending) :] for text, ending in zip(texts, endings, strict=True)] == endings
    assert "Be brief." in texts[0]
    assert "Oslo" not in texts[1]


def test_boundaries_need_no_control_tokens(real_vocabulary):
    vocabulary = real_vocabulary("llama-spm")
    rendered = render(chat_format(vocabulary), system("Sei kurz"), user("Grüße 🙂"), user("Hello"))
    texts = [vocabulary.detokenize(rendered.tokens[:boundary]) for boundary in rendered.boundaries]
    assert [text.split()[-1] for text in texts] == ["kurz", "🙂", "Hello"]


def test_capabilities_tell_what_the_template_does_by_itself(real_format):
    llama, gemma = (
        real_format(name).capabilities for name in ("meta-llama-Llama-3.1-8B-Instruct", "google-gemma-2-2b-it")
    )
    assert (llama["supports_tools"], llama["supports_parallel_tool_calls"]) == (True, False)
    assert (gemma["supports_tools"], gemma["supports_system_role"]) == (False, False)
