import itertools

import pytest

from runtime.chat.sandbox import compile_template
from runtime.errors import Fault, RequestError, StartupError
from runtime.settings.schema import Limits
from tests.chat.support import chat_format, render, user

LIMITS = Limits(max_template_output=10_000)


def run(source, **variables):
    return compile_template(source, LIMITS)({"messages": [], **variables})


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99) %}{{ 'x' * 200 }}{% endfor %}",
        "{% set text %}{% for a in range(99) %}{{ 'x' * 200 }}{% endfor %}{% endset %}",
    ],
)
def test_a_template_that_writes_too_much_is_stopped(source):
    with pytest.raises(RequestError, match="--max-template-output"):
        run(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__base__ }}",
        "{{ raise_exception.__globals__.keys() }}",
        "{% include 'other.jinja' %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ],
)
def test_a_template_cannot_leave_the_sandbox_or_crash_it(source):
    with pytest.raises(RequestError, match="the chat template"):
        run(source)


@pytest.mark.parametrize(
    "body", ["{% if not ns.found %}SEARCH{% endif %}", "{% if ns.found %}{% elif true %}SEARCH{% endif %}"]
)
def test_a_search_without_a_break_ends_at_what_it_finds(body):
    search = body.replace("SEARCH", "{{ n }}{% set ns.found = n == 2 %}")
    source = "{% set ns = namespace(found=false) %}{% for n in numbers %}" + search + "{% endfor %}"
    assert run(source, numbers=itertools.count()) == "012"


def test_a_loop_that_only_skips_some_items_runs_to_its_end():
    items = [{"hide": True}, {"hide": False}]
    assert run("{% for m in items %}{% if not m.hide %}a{% endif %}{% endfor %}", items=items) == "a"
    assert run("{% for m in items %}{% if not loop.first %}b{% endif %}{% endfor %}", items=items) == "b"


def test_templates_have_what_they_are_written_for():
    assert run("{{ value | tojson }}", value={"b": "<ü>", "a": 1}) == '{"b": "<ü>", "a": 1}'
    assert run("""{{ ('{"a": 1}' | from_json).a }}""") == "1"
    assert run("{% for n in [1, 2] %}{% generation %}{{ n }}{% endgeneration %}{% break %}{% endfor %}") == "1"
    assert run("{% set seen = [] %}{% set _ = seen.append(1) %}{{ seen }}") == "[1]"
    assert run("{{ strftime_now('%Y') }}").isdigit()


def test_a_templates_refusal_is_the_clients_error_in_the_templates_words(bytes_vocabulary):
    source = (
        "{% for m in messages %}{{ raise_exception('No ham') if m.content[:3] == 'ham' else m.content }}{% endfor %}"
    )
    with pytest.raises(RequestError, match="No ham") as refusal:
        render(chat_format(bytes_vocabulary, source), user("ham"))
    assert refusal.value.fault == Fault.INVALID


def test_a_template_cannot_change_what_later_requests_see(bytes_vocabulary):
    source = "{% set _ = seen.append(1) if seen is defined %}{{ seen }}{{ messages[0].content }}"
    chat = chat_format(bytes_vocabulary, source, chat_template_kwargs={"seen": []})
    assert [render(chat, user("Hi")).text for _ in range(2)] == ["[1]Hi", "[1]Hi"]


def test_a_template_that_does_not_compile_stops_the_start(bytes_vocabulary):
    with pytest.raises(StartupError, match="does not compile: line 2"):
        chat_format(bytes_vocabulary, "\n{% for %}")
