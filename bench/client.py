"""A client on the standard library alone, so that it takes little CPU from the servers."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

HOST = "127.0.0.1"

Messages = list[dict[str, Any]]
Figures = dict[str, float]


class WrongAnswer(Exception):
    """A server did not do the work that it is being timed on."""


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def system(text: str) -> dict[str, str]:
    return {"role": "system", "content": text}


@dataclass
class Reply:
    started: float
    arrivals: list[float] = field(default_factory=list)
    text: str = ""
    tokens: int = 0


@dataclass
class Client:
    """`evaluated` counts the prompt tokens that the server reported as not cached."""

    port: int
    evaluated: int = 0

    async def fill(
        self, messages: Messages, tokens: int, reading: asyncio.Event | None = None, **extra: object
    ) -> Reply:
        """Ask for exactly so many tokens."""
        reply = await self.chat(messages, tokens, reading, ignore_eos=True, **extra)
        if reply.tokens != tokens:
            raise WrongAnswer(f"asked for {tokens} tokens, got {reply.tokens}")
        return reply

    async def chat(
        self,
        messages: Messages,
        max_tokens: int,
        reading: asyncio.Event | None = None,
        until: asyncio.Event | None = None,
        **extra: object,
    ) -> Reply:
        """`reading` is set once the reply is well under way. The client leaves at the first token after `until`."""
        request = {"model": "m", "messages": messages, "max_tokens": max_tokens, "stream": True}
        body = json.dumps(request | {"stream_options": {"include_usage": True}, "seed": 7} | extra).encode()
        reply = Reply(time.perf_counter())
        reader, writer = await asyncio.open_connection(HOST, self.port, limit=1 << 22)
        with contextlib.closing(writer):
            writer.write(
                f"POST /v1/chat/completions HTTP/1.1\r\nHost: {HOST}:{self.port}\r\nConnection: close\r\n"
                f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode()
                + body
            )
            async for event in _events(reader):
                if "error" in event:
                    raise WrongAnswer(event["error"])
                if usage := event.get("usage"):
                    reply.tokens = usage["completion_tokens"]
                    self.evaluated += usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
                if event.get("choices") and (piece := event["choices"][0]["delta"].get("content")):
                    reply.arrivals.append(time.perf_counter())
                    reply.text += piece
                    if reading and len(reply.text) > 40:
                        reading.set()
                    if until and until.is_set():
                        break
        return reply

    async def complete(self, prompts: list[str], tokens: int) -> None:
        """Raw completions of exactly so many tokens, not streamed, one after another on one connection."""
        connection = None
        for prompt in prompts:
            reader, writer = connection or await asyncio.open_connection(HOST, self.port, limit=1 << 22)
            body = json.dumps({"prompt": prompt, "n_predict": tokens, "ignore_eos": True}).encode()
            writer.write(
                f"POST /completion HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            )
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            reply = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
            if reply.get("tokens_predicted") != tokens:
                raise WrongAnswer(f"asked for {tokens} tokens, got {reply}")
            self.evaluated += reply["timings"]["prompt_n"]
            connection = None if b"connection: close" in head or prompt is prompts[-1] else (reader, writer)
            if not connection:
                writer.close()


async def _events(reader: asyncio.StreamReader) -> AsyncIterator[dict[str, Any]]:
    """The JSON of each server-sent event in a chunked response."""
    status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0]
    if b" 200" not in status:
        raise WrongAnswer(f"{status!r} {await reader.read(400)!r}")
    pending = b""
    while size := int(await reader.readuntil(b"\r\n"), 16):
        *lines, pending = (pending + (await reader.readexactly(size + 2))[:-2]).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                yield json.loads(line[6:])
