"""lm-eval scores a multiple-choice task through /v1/completions as libllama itself does."""

import json

import llama_cpp
import numpy as np
import pytest

from tests.clients.packages import from_pypi

pytestmark = pytest.mark.slow

# The start of a sentence, its endings, and the right one. The last few are too hard for the model.
QUESTIONS = [
    ("The capital of France is", ["Paris", "Lisbon", "a kind of cheese"], 0),
    ("Water freezes when it gets very", ["loud", "cold", "expensive"], 1),
    ("Bees collect nectar and turn it into", ["furniture", "petrol", "honey"], 2),
    ("One, two, three, four,", ["five, six", "nine, two", "Zürich 🦦"], 0),
    ("The opposite of up is", ["green", "down", "Tuesday"], 1),
    ("def add(a, b):\n    return", ["a - 7", "import os", "a + b"], 2),
    ("Auf Deutsch heißt die Katze", ["Katze", "Hund", "Brücke"], 0),
    ("17 times 23 is", ["381", "391", "401"], 1),
    ("The word 'otter' spelled backwards is", ["otter", "rotte", "retto"], 2),
    ("The day before the day before Monday is", ["Saturday", "Sunday", "Tuesday"], 0),
]
TASK = """
task: endings
dataset_path: json
dataset_kwargs: {data_files: {test: endings.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: start
doc_to_choice: endings
doc_to_target: right
metric_list: [{metric: acc}]
"""
# The logits move a little with the size of the batch.
TOLERANCE = 0.02


@pytest.fixture(scope="module")
def model(pull):
    return pull("HuggingFaceTB/SmolLM2-135M-Instruct:F16")


def direct_score(llama, start, ending):
    """The ending's log-probability, and whether greedy sampling would write it."""
    tokens = llama.tokenize(f"{start} {ending}".encode(), add_bos=False)
    first = len(llama.tokenize(start.encode(), add_bos=False))
    llama.reset()
    llama.eval(tokens)
    rows = llama.logits_to_logprobs(llama.scores[first - 1 : len(tokens) - 1])
    return rows[np.arange(len(rows)), tokens[first:]].sum(), rows.argmax(axis=1).tolist() == tokens[first:]


def test_the_scores_are_those_of_a_direct_evaluation(box, serve, model):
    rows = [json.dumps({"start": start, "endings": endings, "right": right}) for start, endings, right in QUESTIONS]
    (box.project / "endings.jsonl").write_text("\n".join(rows))
    (box.project / "endings.yaml").write_text(TASK)
    box.connect(serve("-m", model, "-c", 2048).port)
    box.run(
        from_pypi("lm-eval[api]", "0.4.13", "lm_eval"),
        *("--model", "local-completions", "--tasks", "endings", "--include_path", ".", "--batch_size", 8),
        *("--model_args", "model=local,base_url=http://127.0.0.1:8080/v1/completions,max_length=2048"),
        *("--log_samples", "--output_path", "out"),
        HF_HUB_OFFLINE=1,
    )
    [samples], [results] = (box.project.glob(f"out/*/{name}_*") for name in ("samples", "results"))
    samples = sorted(map(json.loads, samples.read_text().splitlines()), key=lambda sample: sample["doc_id"])
    served = np.array([[(float(p), str(greedy) == "True") for p, greedy in s["filtered_resps"]] for s in samples])

    llama = llama_cpp.Llama(str(model), logits_all=True, n_ctx=64, n_threads=1, n_threads_batch=1, verbose=False)
    direct = np.array([[direct_score(llama, start, ending) for ending in endings] for start, endings, _ in QUESTIONS])
    accuracy = np.mean(direct[..., 0].argmax(axis=1) == [right for *_, right in QUESTIONS])
    print(f"\naccuracy {accuracy}, largest difference {abs(served - direct)[..., 0].max():.4f}")
    assert served[..., 0] == pytest.approx(direct[..., 0], abs=TOLERANCE)
    assert served[..., 1].tolist() == direct[..., 1].tolist()
    assert json.loads(results.read_text())["results"]["endings"]["acc,none"] == pytest.approx(accuracy)
    assert 0.5 <= accuracy < 1
