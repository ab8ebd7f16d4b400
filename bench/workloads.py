"""The scenes that the servers are raced on. A change to one makes earlier results incomparable."""

import asyncio
import json
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import pairwise

from bench.client import Client, Figures, Reply, WrongAnswer, system, user
from bench.editing import edit, predicted, rework
from bench.servers import CONTEXT
from tests.support.projector import data_url
from tests.support.recital import letters
from tests.support.smolvlm import QUESTION, banner

NOUNS = [
    *("harbour", "lantern", "orchard", "river", "window", "signal", "garden", "engine", "market", "letter"),
    *("winter", "bridge", "copper", "meadow", "station", "ladder", "mirror", "valley", "pocket", "timber"),
]
VERBS = ["carries", "follows", "repairs", "opens", "measures", "paints", "guards", "crosses"]
ADJECTIVES = ["quiet", "narrow", "bright", "heavy", "distant", "early", "golden", "patient"]
TOPICS = ["volcanoes", "bread", "the moon", "chess", "bees", "railways", "glass", "tides"]


def prose(seed: int, sentences: int) -> str:
    """About eleven tokens a sentence, different for every seed."""
    pick = random.Random(seed).choice
    return " ".join(
        f"The {pick(ADJECTIVES)} {pick(NOUNS)} {pick(VERBS)} a {pick(ADJECTIVES)} {pick(NOUNS)} near the {pick(NOUNS)}."
        for _ in range(sentences)
    )


def essay(topic: str) -> dict[str, str]:
    return user(f"Write a long essay on {topic}.")


async def tokens_per_second(*chats: Awaitable[Reply]) -> float:
    start = time.perf_counter()
    replies = await asyncio.gather(*chats)
    return sum(reply.tokens for reply in replies) / (time.perf_counter() - start)


async def solo(client: Client) -> Figures:
    """One user, fresh text."""
    return {"solo": await tokens_per_second(client.fill([essay("volcanoes")], 256))}


async def crowd(client: Client) -> Figures:
    """Eight users at once, fresh text."""
    return {"crowd": await tokens_per_second(*(client.fill([essay(topic)], 128) for topic in TOPICS))}


async def swarm(client: Client) -> Figures:
    """Thirty-two users on as many slots, with replies of mixed length."""
    chats = (client.fill([user(f"{prose(200 + i, 1)} Write a long essay on that.")], 32 + 3 * i) for i in range(32))
    return {"swarm": await tokens_per_second(*chats)}


async def strangers(client: Client) -> Figures:
    """Eight users at once, each with 500 tokens of their own."""
    chats = (client.fill([system(prose(50 + i, 45)), essay(topic)], 96) for i, topic in enumerate(TOPICS))
    return {"strangers": await tokens_per_second(*chats)}


async def shared(client: Client) -> Figures:
    """Eight users arrive together behind one 1,500-token system prompt."""
    start = time.perf_counter()
    await asyncio.gather(*(client.fill([system(prose(1, 136)), user(f"Tell me of {topic}.")], 32) for topic in TOPICS))
    return {"shared": time.perf_counter() - start}


async def agents(client: Client) -> Figures:
    """Twelve three-turn conversations, four at a time, behind two system prompts."""
    gate = asyncio.Semaphore(4)

    async def converse(n: int) -> None:
        history = [system(prose(2 + n % 2, 90))]
        for turn in range(3):
            history.append(user(prose(100 + 10 * n + turn, 6)))
            async with gate:
                reply = await client.fill(history, 16)
            history.append({"role": "assistant", "content": reply.text})

    start = time.perf_counter()
    await asyncio.gather(*map(converse, range(12)))
    return {"agents": time.perf_counter() - start}


async def intrusion(client: Client) -> Figures:
    """Three users are reading when a 2,500-token prompt arrives: their longest pause, and its sender's wait."""
    begun = {topic: asyncio.Event() for topic in TOPICS[:3]}
    async with asyncio.TaskGroup() as group:
        readers = [group.create_task(client.fill([essay(topic)], 200, event)) for topic, event in begun.items()]
        for event in begun.values():
            await event.wait()
        start = time.perf_counter()
        await client.chat([user(prose(4, 227))], 1)
        waited = time.perf_counter() - start
    replies = [reader.result() for reader in readers]
    pause = max(b - a for reply in replies for a, b in pairwise([reply.started, *reply.arrivals]))
    return {"intruder": pause, "newcomer": waited}


async def forms(client: Client) -> Figures:
    """Four users each fill in one JSON schema, greedy."""
    flags = [
        *("customer_has_valid_subscription", "requires_follow_up_from_support", "contains_personal_information"),
        *("mentions_a_competing_product", "was_resolved_on_first_contact", "should_be_escalated_to_manager"),
    ]
    properties = {
        **{name: {"type": "boolean"} for name in flags},
        "overall_customer_sentiment": {"enum": ["very positive", "neutral", "very negative"]},
        "summary": {"type": "string", "minLength": 40, "maxLength": 60},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    shape = {"type": "json_schema", "json_schema": {"name": "ticket", "strict": True, "schema": schema}}
    asks = [user(f"Classify as JSON: my order of {topic} is late.") for topic in TOPICS[:4]]
    start = time.perf_counter()
    replies = await asyncio.gather(*(client.chat([ask], 300, temperature=0, response_format=shape) for ask in asks))
    filled = [json.loads(reply.text) for reply in replies]
    for form in filled:
        if set(form) != set(properties) or len(form["summary"]) < 40 or {type(form[n]) for n in flags} != {bool}:
            raise WrongAnswer(f"the JSON does not follow the schema: {form}")
    return {"forms": sum(len(json.dumps(form)) for form in filled) / (time.perf_counter() - start)}


async def restart(client: Client) -> Figures:
    """A 2,500-token conversation goes on after SIGTERM and a new start.

    This measures a feature: llama-server keeps nothing over a restart unless its client saves and restores slots.
    """
    reply = await client.fill([system(prose(5, 227)), user("Go on.")], 4)
    return {"restart": reply.arrivals[0] - reply.started}


async def flood(client: Client) -> Figures:
    """One user has 60 requests open when another asks a question: that one's wait, and the rate of all together."""
    start, begun = time.perf_counter(), asyncio.Event()
    async with asyncio.TaskGroup() as group:
        asks = ([user(f"{prose(300 + i, 1)} Write a long essay on that.")] for i in range(60))
        heavy = [group.create_task(client.fill(ask, 128, begun, user="heavy")) for ask in asks]
        await begun.wait()
        light = await client.fill([essay("bees")], 16, user="light")
    tokens = light.tokens + sum(task.result().tokens for task in heavy)
    return {"flood": light.arrivals[0] - light.started, "flood-total": tokens / (time.perf_counter() - start)}


async def look(client: Client, rules: str, question: str) -> float:
    """Seconds to the first token of an answer about a red picture."""
    parts = [{"type": "image_url", "image_url": {"url": data_url(banner("red"))}}, {"type": "text", "text": question}]
    reply = await client.chat([system(rules), {"role": "user", "content": parts}], 16, temperature=0)
    if "red" not in reply.text.lower():
        raise WrongAnswer(f"the picture is red: {reply.text!r}")
    return reply.arrivals[0] - reply.started


async def second_look(client: Client) -> Figures:
    """One user sends a picture, and then the same picture with a new question and a changed system prompt."""
    first = await look(client, "You describe pictures.", QUESTION)
    return {"picture": first, "picture-again": await look(client, "Be brief.", "Name the colour of this picture.")}


async def beside_readers(client: Client, arrive: Callable[[], Awaitable[float]]) -> tuple[float, float]:
    """Three users read until a newcomer is answered. Return their longest pause, and the wait that `arrive` reports."""
    begun, answered = {topic: asyncio.Event() for topic in TOPICS[:3]}, asyncio.Event()
    async with asyncio.TaskGroup() as group:
        chats = (client.chat([essay(t)], 3500, event, answered, ignore_eos=True) for t, event in begun.items())
        readers = [group.create_task(chat) for chat in chats]
        for event in begun.values():
            await event.wait()
        start = time.perf_counter()
        waited = await arrive()
        answered.set()
    replies = [reader.result() for reader in readers]
    if any(reply.arrivals[-1] < start + waited for reply in replies):
        raise WrongAnswer("a reader had finished before the newcomer was answered")
    return max(b - a for reply in replies for a, b in pairwise(reply.arrivals) if b > start), waited


async def picture_intrusion(client: Client) -> Figures:
    """Three users are reading for as long as a picture takes: their longest pause, and its sender's wait."""
    pause, waited = await beside_readers(client, lambda: look(client, "You describe pictures.", QUESTION))
    return {"picture-pause": pause, "picture-newcomer": waited}


async def long_intrusion(client: Client) -> Figures:
    """Three users are reading for as long as an agent's 20,000 tokens take: their longest pause, and its wait."""

    async def arrive() -> float:
        reply = await client.fill([user(prose(6, 1775))], 1)
        return reply.arrivals[0] - reply.started

    pause, waited = await beside_readers(client, arrive)
    return {"long-intruder": pause, "long-newcomer": waited}


async def long_agents(client: Client) -> Figures:
    """Three agents with 45,000 tokens each take turns, on a pool that holds two: the mean wait in their later turns."""
    histories = [[system(prose(20 + n, 3990))] for n in range(3)]
    waits = []
    for turn in range(3):
        for n, history in enumerate(histories):
            history.append(user(prose(400 + 10 * n + turn, 30)))
            reply = await client.fill(history, 32)
            history.append({"role": "assistant", "content": reply.text})
            if turn:
                waits.append(reply.arrivals[0] - reply.started)
    return {"long-agents": sum(waits) / len(waits)}


async def next_turn(client: Client) -> Figures:
    """One user reads each 800-token answer for five seconds, and asks again: the mean wait in the later turns.

    The template leaves a reply's reasoning block out of the history, so the cached answer is of no use as it stands.
    This measures a feature: llama-server does nothing while it is idle.
    """
    history, waits = [essay("volcanoes")], []
    reply = await client.fill(history, 800)
    for topic, tokens in (("tides", 800), ("glass", 8)):
        await asyncio.sleep(5)
        history += [{"role": "assistant", "content": reply.text}, essay(topic)]
        reply = await client.fill(history, tokens)
        waits.append(reply.arrivals[0] - reply.started)
    return {"next-turn": sum(waits) / len(waits)}


async def echoes(client: Client, count: int, tokens: int) -> float:
    start = time.perf_counter()
    await asyncio.gather(*(client.complete([letters(seed, 16)], tokens) for seed in range(count)))
    return count * tokens / (time.perf_counter() - start)


async def host_solo(client: Client) -> Figures:
    """One reply from the echo model, whose decode costs next to nothing, as on a fast GPU."""
    return {"host-solo": await echoes(client, 1, 2000)}


async def host_swarm(client: Client) -> Figures:
    """Thirty-two replies at once from the echo model."""
    return {"host-swarm": await echoes(client, 32, 250)}


async def host_requests(client: Client) -> Figures:
    """Eight clients send the echo model one-token requests, each as soon as its last is answered."""
    start = time.perf_counter()
    await asyncio.gather(*(client.complete([letters(100 * n + i, 16) for i in range(100)], 1) for n in range(8)))
    return {"host-requests": 800 / (time.perf_counter() - start)}


@dataclass(frozen=True)
class Workload:
    """A figure that a scene yields. The scene is played once for each of `starts` servers, and the last counts."""

    scene: Callable[[Client], Awaitable[Figures]]
    unit: str
    higher_is_better: bool = False
    slots: int = 8
    context: int = CONTEXT
    starts: int = 1
    template: str = ""  # a file beside this one, in place of the model's own chat template
    trained: bool = False  # it checks what the model says, so random weights will not do
    gpu: bool = False  # too long for a CPU
    echo: bool = False  # the echo model on one thread, without drafts
    pictures: bool = False  # SmolVLM-256M
    bare: bool = False  # libllama alone can play it, and sets a limit

    @property
    def suits_a_card(self) -> bool:
        """Whether it can run on a simulated card, whose model has random weights."""
        return not (self.trained or self.echo or self.pictures)


WORKLOADS = {
    "solo": Workload(solo, "tokens/s", higher_is_better=True, bare=True),
    "crowd": Workload(crowd, "tokens/s", higher_is_better=True, bare=True),
    "swarm": Workload(swarm, "tokens/s", higher_is_better=True, slots=32, bare=True),
    "strangers": Workload(strangers, "tokens/s", higher_is_better=True, bare=True),
    "shared": Workload(shared, "s for all", bare=True),
    "agents": Workload(agents, "s for all", bare=True),
    "intruder": Workload(intrusion, "s, longest pause"),
    "newcomer": Workload(intrusion, "s to first token", bare=True),
    "long-intruder": Workload(long_intrusion, "s, longest pause", slots=4, context=4 * 20_480, gpu=True),
    "long-newcomer": Workload(long_intrusion, "s to first token", slots=4, context=4 * 20_480, gpu=True),
    "long-agents": Workload(long_agents, "s to first token", slots=2, context=2 * 49_152, gpu=True),
    "next-turn": Workload(next_turn, "s to first token", template="next_turn.jinja"),
    "edit": Workload(edit, "tokens/s", higher_is_better=True, trained=True, bare=True),
    "rework": Workload(rework, "tokens/s", higher_is_better=True, trained=True, bare=True),
    "predicted": Workload(predicted, "tokens/s", higher_is_better=True, trained=True, bare=True),
    "forms": Workload(forms, "characters/s", higher_is_better=True, trained=True),
    "restart": Workload(restart, "s to first token", starts=2),
    "flood": Workload(flood, "s to first token"),
    "flood-total": Workload(flood, "tokens/s", higher_is_better=True, bare=True),
    "picture": Workload(second_look, "s to first token", pictures=True),
    "picture-again": Workload(second_look, "s to first token", pictures=True),
    "picture-pause": Workload(picture_intrusion, "s, longest pause", pictures=True),
    "picture-newcomer": Workload(picture_intrusion, "s to first token", pictures=True),
    "host-solo": Workload(host_solo, "tokens/s", higher_is_better=True, echo=True),
    "host-swarm": Workload(host_swarm, "tokens/s", higher_is_better=True, slots=32, echo=True),
    "host-requests": Workload(host_requests, "requests/s", higher_is_better=True, echo=True),
}
