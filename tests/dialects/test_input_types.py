"""Every type of input in the pinned SDKs has a rule, and loses nothing but what the rule says."""

import json
import re
from collections import defaultdict

import msgspec
import pytest
from anthropic import types as claude_types
from anthropic.types import beta as claude_beta
from openai.types import beta as gpt_beta
from openai.types import chat, responses
from structlog.testing import capture_logs

from api.dialects import base
from api.dialects.history import HOSTED_RESULT_BLOCKS, RESULT_BLOCKS
from api.dialects.parts import PARTS
from api.dialects.responses.items import ITEMS
from runtime.errors import RequestError
from runtime.request.prompts import Message
from tests.dialects.routes import CHAT, MESSAGES, RESPONSES
from tests.dialects.sdk_samples import field, members, samples

HI = {"role": "user", "content": "hi"}
OK = {"role": "assistant", "content": "ok"}
MARK = re.compile(r"@\d+:([^@]*)@")
# The fields that may stay out of the prompt, each with the reason. Anything else that is lost fails the test.
LEFT_OUT = {
    "names an object, or is opaque": r"\.(id|\w+_id|caller\..*|agent\..*|signature|fingerprint|encrypted_\w+)$",
    "is a picture, a sound or a binary file": r"(image|audio|video|screenshot|file|redacted_thinking)\w*\.(?!filename)"
    r"|source\.(base64|url)\.|image_generation_call\.result",
    "says where a text came from": r"\.(citations|annotations|logprobs)\.",
    "repeats the whole reasoning": r"reasoning\.summary\.",
    "tells which model took over": r"fallback\.",
    "belongs to a hosted tool, which is not offered": r"(tools|definition)\.(?!function|custom|namespace|tool_search\.)"
    r"|mcp_tool(set)?_reference\.|\.mcp\.",
    "is the client's way to name a tool, which the model knows by one name": r"\.namespace(\.name)?$"
    r"|tool_result\.toolset_name",
    "is the format of the answer, and not a part of the prompt": r"configuration_update\.text\.",
}


@pytest.fixture(autouse=True)
def logged(monkeypatch):
    monkeypatch.setattr(base, "_ignored", defaultdict(set))
    with capture_logs() as entries:
        yield entries


def lost(sample, conversation):
    """The paths of the sample's strings that are not in the conversation, although no rule allows that."""
    prompt = msgspec.json.encode(conversation).decode()
    missing = {found[1] for found in MARK.finditer(json.dumps(sample)) if found[0] not in prompt}
    return {path for path in missing if not any(re.search(rule, path) for rule in LEFT_OUT.values())}


def unknown(logged):
    return {entry["name"] for entry in logged if "unknown" in entry["event"]}


@pytest.mark.parametrize("union", [responses.ResponseInputItemParam, gpt_beta.BetaResponseInputItemParam])
def test_every_responses_item_has_a_rule(union, logged):
    # The store puts an item in the place of each reference.
    items, missing = [item for item in samples(union) if item["type"] != "item_reference"], set()
    assert {item["type"] for item in items} - ITEMS.keys() == set()
    assert len(items) > 200
    for item in items:
        logged_before = len(logged)
        base._ignored.clear()
        conversation = RESPONSES.conversation(input=[HI, item, HI, OK, HI], tools=[{"type": "function", "name": "f"}])
        missing |= lost(item, conversation)
        if len(conversation.messages) == 4 and item["type"] != "configuration_update":
            assert len(logged) > logged_before, item
    # A hosted search is not offered.
    assert {path for path in missing if ".tool_search." not in path} == set()
    assert unknown(logged) == set()


@pytest.mark.parametrize("union", [claude_types.MessageParam, claude_beta.BetaMessageParam])
def test_every_messages_block_has_a_rule(union, logged):
    blocks = {samples(field(block, "type"))[0] for role in members(union) for block in members(field(role, "content"))}
    assert len(blocks) > 12
    assert blocks - {*PARTS, *RESULT_BLOCKS, *HOSTED_RESULT_BLOCKS} == set()
    missing = set()
    for message in samples(union):
        message.pop("clear_at", None)
        missing |= lost(message, MESSAGES.conversation(messages=[HI, message, OK, HI]))
    assert missing == set()
    assert unknown(logged) == set()


def test_every_chat_message_has_a_rule(logged):
    messages, missing = samples(chat.ChatCompletionMessageParam), set()
    assert len(messages) > 12
    # `function_call` is the older form of `tool_calls`, which clients may send as well.
    older = [message | {"tool_calls": None} for message in messages if "function_call" in message]
    for message in [*older, *(message | {"function_call": None} for message in messages)]:
        missing |= lost(message, CHAT.conversation(messages=[HI, message, OK, HI]))
    assert missing == set()
    assert unknown(logged) == set()


@pytest.mark.parametrize(
    ("route", "union", "own"),
    [
        (CHAT, chat.ChatCompletionToolUnionParam, {"function", "custom"}),
        (RESPONSES, responses.ToolParam, {"function", "custom", "namespace", "tool_search"}),
        (MESSAGES, claude_beta.BetaToolUnionParam, {"custom"}),
    ],
    ids=lambda value: getattr(value, "path", ""),
)
def test_every_tool_is_offered_whole_or_logged(route, union, own, logged):
    for tool in samples(union):
        offered = route.conversation(messages=[HI], input="hi", tools=[tool])
        if tool["type"] in own and tool.get("execution") != "server":
            assert (len(offered.tools), lost(tool, offered)) == (1, set())
        else:
            assert not offered.tools
            assert tool["type"] in {entry["name"] for entry in logged}


NOVEL = {"type": "hologram", "id": "x", "caption": "an otter", "data": "A" * 400}
NOTE = '[hologram] {"id":"x","caption":"an otter","data":"[file omitted: the model cannot read it]"}'


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES], ids=lambda route: route.path)
def test_an_unknown_part_is_never_the_assistants_words(route, logged):
    def read(*history):
        return route.conversation(messages=list(history), input=list(history)).messages

    said = {"role": "assistant", "content": [NOVEL, {"type": "image"}, {"type": "text", "text": "Yes."}]}
    assert read(HI, said, HI)[1] == Message("assistant", "Yes.")
    assert unknown(logged) == {"hologram"}
    assert read({"role": "user", "content": [NOVEL]}, OK, HI)[0] == Message("user", NOTE)
    with pytest.raises(RequestError, match="`hologram`"):
        read({"role": "user", "content": [NOVEL]})


@pytest.mark.parametrize("role", [{}, {"role": "assistant"}])
def test_an_unknown_item_is_something_that_the_model_was_told(role, logged):
    _, told = RESPONSES.conversation(input=[HI, NOVEL | role]).messages
    assert (told.role, "an otter" in told.content, unknown(logged)) == ("user", True, {"hologram"})


def test_a_flood_of_unknown_names_does_not_silence_the_other_rules(logged):
    RESPONSES.conversation(input=[*({"type": f"kind{at}"} for at in range(999)), {"type": "compaction"}, HI])
    assert (len(logged), logged[-1]["name"]) == (257, "compaction")


def test_what_codex_sends_beyond_the_sdk(logged):
    parts = [{"type": "input_text", "text": "count the otters"}]
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "f"}]},
        {"type": "compaction_summary"},
        {"type": "context_compaction"},
        {"type": "agent_message", "content": parts},
        {"type": "reasoning", "content": [{"type": "text", "text": "hm"}]},
        {"type": "local_shell_call", "call_id": "c", "status": "completed", "action": {"command": ["ls"]}},
        {"type": "function_call_output", "call_id": "c", "output": "otters.txt"},
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
        {"type": "agent_message", "author": "root", "recipient": "counter", "content": parts},
    ]
    conversation = RESPONSES.conversation(input=items, reasoning={"effort": "high"})
    asked, called, answered, again = conversation.messages
    assert asked == Message("user", "count the otters")
    assert (called.reasoning, called.calls[0].arguments) == ("hm", '{"action":{"command":["ls"]}}')
    assert answered == Message("tool", "otters.txt", call_id="c", name="local_shell")
    assert again == Message("user", "Message from root to counter:\ncount the otters")
    assert ([(tool.name, tool.deferred) for tool in conversation.tools], conversation.effort) == ([("f", False)], "low")
    assert {entry["name"] for entry in logged} == {"compaction_summary", "context_compaction"}


CIPHERTEXT = "gAAAAAB" + "o3Xy_-k9" * 12 + "="
UNREAD = "[encrypted content omitted: the model cannot read it]"
plain_or_encrypted = pytest.mark.parametrize(
    ("sent", "read"),
    [("count the otters", "count the otters"), ("otters", "otters"), (CIPHERTEXT, UNREAD)],
    ids=["a sentence", "a word", "ciphertext"],
)


@plain_or_encrypted
def test_a_sub_agents_task_and_its_answer_are_read_unless_they_are_encrypted(sent, read, logged):
    parts = [{"type": "input_text", "text": "Your task:"}, {"type": "encrypted_content", "encrypted_content": sent}]
    items = [{"type": "agent_message", "content": parts}, {"type": "function_call_output", "output": parts[1:]}]
    task, answer = RESPONSES.conversation(input=items).messages
    assert (task, answer.content) == (Message("user", f"Your task:\n{read}"), read)
    assert bool(logged) == (sent == CIPHERTEXT)


@plain_or_encrypted
def test_a_compactions_summary_is_read_unless_it_is_encrypted(sent, read, logged):
    summary, _ = RESPONSES.conversation(input=[{"type": "compaction", "encrypted_content": sent}, HI]).messages
    assert summary == Message("user", f"Summary of the conversation so far:\n{read}")
    assert bool(logged) == (sent == CIPHERTEXT)


def test_a_tools_result_keeps_its_ids():
    results = [{"id": 7, "text": "A post"}, {"type": "order", "id": "A17"}]
    _, answer = CHAT.conversation(messages=[HI, {"role": "tool", "content": results}]).messages
    assert answer.content == '{"id":7,"text":"A post"}\n[order] {"id":"A17"}'


def test_a_tools_result_loses_only_the_fields_that_hold_ciphertext():
    result = {"encrypted_volumes": 3, "encrypted_with": "LUKS", "encrypted_content": CIPHERTEXT}
    _, answer = CHAT.conversation(messages=[HI, {"role": "tool", "content": result}]).messages
    assert json.loads(answer.content) == {"encrypted_volumes": 3, "encrypted_with": "LUKS"}
