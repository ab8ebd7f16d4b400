"""Run an agent's loop on small tasks, on slotwise and on llama-server, and print how many each finishes.

The model's template knows nothing of tools, so the prompt for them is the server's own. A task is finished if the model
answers in text within five replies, and its answer has the facts that were asked for. A task that needs no call must
get none.
"""

import json
import sys
from collections import Counter
from typing import Any

import httpx

from bench.client import HOST, user
from bench.servers import OURS, contest_parser, prepare, serving
from bench.tool_tasks import SETS, Task
from tests.support.server import PATIENCE

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_0"
MOST_REPLIES, MOST_TOKENS = 5, 120


def result(task: Task, call: dict[str, str]) -> str:
    function = next((function for function in task.functions if function.name == call["name"]), None)
    if not function:
        return f"error: there is no function {call['name']!r}"
    try:
        return function(json.loads(call["arguments"]))
    except (ValueError, AttributeError):
        return "error: the arguments are not a JSON object"


def play(http: httpx.Client, task: Task) -> list[dict[str, Any]]:
    """Return the whole conversation."""
    messages: list[dict[str, Any]] = [user(task.question)]
    tools = [function.tool() for function in task.functions]
    for _ in range(MOST_REPLIES):
        body = {"messages": messages, "tools": tools, "temperature": 0, "max_tokens": MOST_TOKENS}
        reply = http.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"][0]["message"]
        messages.append(reply)
        if not reply.get("tool_calls"):
            break
        for call in reply["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result(task, call["function"])})
    return messages


def is_finished(task: Task, messages: list[dict[str, Any]]) -> bool:
    last, called = messages[-1], any(message["role"] == "tool" for message in messages)
    answered = last["role"] == "assistant" and all(fact.lower() in last["content"].lower() for fact in task.facts)
    return answered and called == bool(task.calls)


def main() -> None:
    parser = contest_parser(__doc__, MODEL)
    parser.add_argument("--tasks", choices=SETS, default="held-out", help="(%(default)s)")
    args = parser.parse_args()
    contest, tasks = prepare(args), SETS[args.tasks]
    totals = Counter(task.calls for task in tasks)
    print("| server | no call | one call | two calls | all |\n|---|--:|--:|--:|--:|")
    for side, command in {OURS: contest.slotwise, "llama-server": contest.llama_server}.items():
        finished: Counter[int] = Counter()
        with (
            serving([*command, "-np", "1", "-c", "4096"], contest.model, threads=1) as server,
            httpx.Client(base_url=f"http://{HOST}:{server.port}", timeout=10 * PATIENCE, trust_env=False) as http,
        ):
            for task in tasks:
                messages = play(http, task)
                finished[task.calls] += is_finished(task, messages)
                print(side, is_finished(task, messages), json.dumps(messages), file=sys.stderr)
        cells = [f"{finished[calls]} of {total}" for calls, total in totals.items()]
        print(f"| {side} | {' | '.join(cells)} | {finished.total() / len(tasks):.0%} |", flush=True)


if __name__ == "__main__":
    main()
