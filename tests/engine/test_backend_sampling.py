"""--backend-sampling changes what is copied from the device, and no token."""

import numpy as np

from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from runtime.llama.shortlists import SHORTLIST, DeviceShortlists
from runtime.settings.engine import EngineSettings
from tests.engine.test_speculation import STEADY, draft_counts, misleading
from tests.support.recital import letters, together

REQUESTS = [
    {"temperature": 0},
    {"temperature": 12, "top_k": 37, "min_p": 0, "top_p": 1},
    {"temperature": 12, "top_k": 0, "min_p": 0},
    {"temperature": 0, "logit_bias": [[0x7E, 1000]]},
    {"temperature": 0, "grammar": 'root ::= [0-9]+ "."'},
    {"temperature": 0, "n_probs": 200},
    {"temperature": 0, "ignore_eos": True},
]


def test_a_shortlist_is_the_top_of_the_whole_row(echo_model):
    context = Context(Model(echo_model, EngineSettings()), EngineSettings(), ContextShape(256, 2, 64, 64, 0, 1))
    shortlists = DeviceShortlists(context)
    shortlists.set(1, True)
    context.decode([TokenRun(0, 0, [65, 66], outputs=1), TokenRun(1, 0, [65, 66], outputs=1)])
    whole, short = context.logits(2)[0], shortlists.logits(1, range(3, 4))[0]
    kept = np.isfinite(short)
    assert kept.sum() == SHORTLIST < len(whole)
    assert np.allclose(short[kept], whole[kept], atol=1e-3)
    assert whole[~kept].max() <= short[kept].min() + 1e-3


def test_a_reply_that_is_sampled_on_the_device_gets_drafts(serve, echo_model):
    server = serve("-m", echo_model, "-np", 3, "-c", 8192, "--backend-sampling", env=STEADY)
    drafted, accepted = draft_counts(together(lambda i: misleading(server, i, 600), range(3)))
    assert drafted > accepted > 1000


def test_requests_get_the_same_replies_side_by_side_and_in_turn(serve, echo_model, echo_server):
    def reply(server, fields):
        answer = server.post("/completion", prompt=letters(1, 1100), n_predict=12, seed=3, **fields)
        return answer["content"], [len(at["top_logprobs"]) for at in answer.get("completion_probabilities", [])]

    server = serve("-m", echo_model, "-np", 3, "--backend-sampling")
    expected = [reply(echo_server, fields) for fields in REQUESTS]
    assert together(lambda fields: reply(server, fields), REQUESTS) == expected
    assert [reply(server, fields | {"id_slot": 0}) for fields in REQUESTS] == expected
