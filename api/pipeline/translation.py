"""From a dialect's body to the one `Request` that workers and engines take, within the server's limits."""

from api.dialects.base import Body, check_limit, note_ignored
from api.dialects.wire import Json
from runtime.errors import RequestError
from runtime.request.params import SamplingParams
from runtime.request.prompts import Request
from runtime.request.reading import KNOWN_KEYS, read_params, read_placement
from runtime.request.spellings import probs_asked
from runtime.settings.schema import Limits


def translate(body: Body, fields: Json, defaults: SamplingParams, conversation: str, limits: Limits) -> Request:
    """Return the request for a body. `fields` is its JSON, and `conversation` the client's name for the chat."""
    for name in fields.keys() - KNOWN_KEYS - set(body.__struct_fields__):
        note_ignored("an unknown request field", name)
    params = read_params(fields, defaults, body.implied())
    check_limit(limits, "max_stop_strings", len(params.stop), "stop strings", "stop")
    check_limit(limits, "max_choices", params.n_cmpl, "choices", "n")
    if params.n_cmpl > 1 and not body.several_choices:
        raise RequestError("`n` (`n_cmpl`) must be 1 on this route, whose reply holds one choice", param="n")
    if params.ignore_eos and (params.grammar or params.json_schema):
        raise RequestError(
            "`ignore_eos` cannot go with a grammar or a schema, which ends the reply", param="ignore_eos"
        )
    prompts = body.prompts(limits)
    check_limit(limits, "max_inputs", len(prompts) * params.n_cmpl, "prompts, counting each choice", "prompt")
    placement, scores = read_placement(fields, conversation), body.scores_prompt()
    return Request(prompts=prompts, params=params, placement=placement, stream=body.stream, score_prompt=scores)


def top_probs(fields: Json, params: SamplingParams) -> int:
    """Return how many alternatives to show for each token.

    This is `n_probs`, unless the client asked for the chosen token's probability alone. The engine then still reports
    one alternative, which is not shown.
    """
    given = fields | fields.get("extra_params", {})
    return 0 if probs_asked(given) == 0 and not given.get("n_probs") else params.n_probs
