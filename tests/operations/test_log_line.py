from hypothesis import given
from hypothesis import strategies as st

from runtime.logs import console_renderer, plain_line
from runtime.request.events import Ending

texts = st.text("ab é=\"'\t\n\\", max_size=5)
values = texts | st.integers() | st.floats() | st.none() | st.lists(texts) | st.sampled_from(Ending)


@given(texts, st.dictionaries(st.sampled_from(["id", "miss", "cause", "logger"]), values))
def test_a_plain_line_is_the_consoles_without_its_colours(event, more):
    fields = {**more, "event": event, "level": "info", "timestamp": "2026-01-31 12:00:00"}
    assert plain_line(None, "info", dict(fields)) == console_renderer(colors=False)(None, "info", dict(fields))
