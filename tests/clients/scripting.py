"""Make the echo model play its part in a real client's conversation, with no change to the client's requests.

The echo model recites what stands a fixed distance back. So a real chat template is wrapped in one that puts each
script at that distance before its reply, and before every earlier reply too, so that the history stays the same.
"""

import json

from tests.support.echo import CHATML_TAIL, cue
from tests.support.upstream import llama_cpp_source

# What each template puts after the assistant's header, and what the model then writes before its answer.
TEMPLATES = {"Qwen3-Coder": ("", ""), "Qwen3.5-4B": ("<think>\n", "I know what to do.\n</think>\n\n")}

_WRAPPER = """
{%- set prompt %}ORIGINAL{% endset %}
{%- set header = "<|im_end|>\\n<|im_start|>assistant\\n" %}
{%- set plot = PLOT %}
{%- set state = namespace(cues=none) %}
{%- for part in prompt.split(header) %}
    {{- part }}
    {%- if not loop.last %}
        {%- for task, cues in plot.items() if task in part %}{% set state.cues = cues %}{% endfor %}
        {%- if state.cues %}
            {{- state.cues[0] }}
            {%- set state.cues = state.cues[1:] %}
        {%- elif state.cues is not none and loop.revindex == 2 %}
            {{- SPARE }}
        {%- endif %}
        {{- header }}
    {%- endif %}
{%- endfor %}"""


def scripted_template(name, plot):
    """`plot` has the replies that follow each of the user's tasks, in order."""
    opening, thought = TEMPLATES[name]

    def cued(script):
        return cue(thought + script, CHATML_TAIL + len(opening))

    cues = {task: [cued(script) for script in scripts] for task, scripts in plot.items()}
    original = (llama_cpp_source() / f"models/templates/{name}.jinja").read_text().strip()
    wrapper = _WRAPPER.replace("PLOT", json.dumps(cues)).replace("SPARE", json.dumps(cued("The script has ended.")))
    return wrapper.strip().replace("ORIGINAL", original)


def call(name, **arguments):
    """A tool call as both templates' models write it."""
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"
