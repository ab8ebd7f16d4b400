import json

import pytest

from runtime.grammar import compiler
from runtime.output.syntaxes import REASONING_SYNTAXES, TOOL_SYNTAXES
from runtime.request.job import OutputSpec
from runtime.request.params import SamplingParams
from runtime.request.prompts import Tool
from tests.grammar.test_calls import HERMES_CALL, assert_valid_calls, closers, spec
from tests.grammar.test_formats import FLAG
from tests.support.jobs import make_job

THINKING = OutputSpec(reasoning_syntax="think", lead="<think>\n")


def follow(reply):
    """Take what the constraint forces, and return it as text."""
    forced = []
    while (token := reply.constraint.forced()) is not None:
        assert reply.logits().argmax() == token
        reply.accept(token)
        forced.append(token)
    return reply.model.vocabulary.detokenize(forced)


def test_only_what_is_enforced_needs_a_grammar():
    def needs(output, **params):
        return make_job([], SamplingParams(**params), output=output).needs_grammar

    assert not needs(THINKING, reasoning_budget_tokens=0)
    assert not needs(OutputSpec(tool_syntax="hermes", tools=(Tool("free"),)))
    assert needs(OutputSpec(tool_syntax="hermes", tools=(Tool("free"), Tool("held", strict=True))))
    assert needs(OutputSpec(), json_schema={})


@pytest.mark.parametrize("name", REASONING_SYNTAXES)
@pytest.mark.parametrize("budget", [0, 3])
def test_a_spent_budget_forces_its_message_and_the_end_of_the_reasoning(bytewise, name, budget):
    syntax = REASONING_SYNTAXES[name]
    reply = bytewise.reply(
        OutputSpec(reasoning_syntax=name), reasoning_budget_tokens=budget, reasoning_budget_message=" Enough."
    )
    reply.say(syntax.open.rstrip() + "abc"[:budget])
    assert follow(reply).startswith(" Enough." + syntax.close)
    assert reply.logits().min() == 0
    reply.say("Yes").finish()
    assert (reply.reasoning, reply.text) == (("abc"[:budget] + " Enough.").strip(), "Yes")


def test_a_budget_of_nothing_closes_reasoning_that_the_prompt_opened(bytewise):
    reply = bytewise.reply(THINKING, reasoning_budget_tokens=0, json_schema=FLAG)
    assert follow(reply) == "</think>"
    assert set(json.loads(reply.wander(0).text)) == {"ok"}


def test_the_budget_waits_for_a_whole_character(bytewise):
    reply = bytewise.reply(THINKING, reasoning_budget_tokens=2, json_schema=FLAG).say("a€")
    assert follow(reply) == "</think>"


def test_reasoning_that_ends_in_time_is_left_alone(bytewise):
    reply = bytewise.reply(THINKING, reasoning_budget_tokens=10, reasoning_budget_message="!")
    assert reply.takes("a</think>An answer that is much longer than the budget.")


def test_replaying_the_tokens_restores_the_constraint_at_every_point(bytewise):
    def start():
        output = spec("hermes", reasoning="think", lead="<think>")
        return bytewise.reply(output, reasoning_budget_tokens=2, reasoning_budget_message="!")

    original = start()
    for token in f"ab!</think>So {HERMES_CALL}\n{HERMES_CALL}".encode():
        replayed = start()
        for earlier in original.tokens:
            replayed.accept(earlier)
        assert replayed.constraint.forced() == original.constraint.forced()
        assert (replayed.logits() == original.logits()).all()
        original.accept(token)


@pytest.mark.parametrize("syntax", TOOL_SYNTAXES)
def test_markers_that_are_control_tokens_serve_in_calls(marked, syntax):
    for seed in range(3):
        reply = marked.reply(spec(syntax, mode="required", name="get_all")).wander(seed, closers(syntax), limit=20_000)
        assert_valid_calls(reply)


def test_a_forced_marker_is_its_own_token(marked):
    reply = marked.reply(spec("deepseek-v3.1", mode="required", name="get")).wander(0)
    pieces = [marked.vocabulary.piece(token).decode() for token in reply.tokens[:6]]
    assert pieces == ["<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "g", "e", "t", "<｜tool▁sep｜>"]


def test_a_token_that_leaves_no_text_cannot_stand_in_a_string(marked):
    logits = marked.reply(json_schema={"type": "string"}).say('"').logits()
    assert logits[list(marked.vocabulary.control_tokens)].max() < 0


def test_none_bans_the_token_that_opens_a_call(marked):
    assert marked.reply(spec("mistral", mode="none")).logits()[marked.table.token_id("[TOOL_CALLS]")] < 0


def test_every_end_token_may_end_a_reply(marked):
    assert len(marked.vocabulary.end_tokens) > 1
    assert marked.reply(json_schema={"type": "integer"}).say("1").may_end


def test_a_grammar_compiles_once_and_its_replies_share_no_state(bytewise, monkeypatch):
    schema = {"enum": ["left", "right"]}
    first = bytewise.reply(json_schema=schema).say('"le')
    monkeypatch.delattr(compiler, "LLMatcher")
    assert bytewise.reply(json_schema=schema).takes('"right"')
    assert first.takes('ft"')


def test_tenants_share_no_compiled_grammar(bytewise):
    asked = SamplingParams(json_schema=FLAG), OutputSpec()
    keys = [bytewise.compiler.compile(*asked, tenant).key for tenant in ("ann", "bob", "ann")]
    assert keys[0] == keys[2] != keys[1]


def test_a_reply_that_leaves_the_forced_tokens_is_followed_from_where_it_left(real):
    model = real("gpt-2")
    reply = model.reply(grammar='root ::= "hello there " [0-9]')
    assert model.vocabulary.piece(reply.constraint.forced()) == b"hello"
    for character in "hello":
        reply.accept(*model.table.encode(character))
    assert reply.say(" there 7").may_end
