"""A server that only decodes a completion's body and sends a fixed reply: the limit for `bench.request_cost`."""

import argparse
import asyncio

import msgspec
from hypercorn.asyncio import serve
from hypercorn.config import Config
from quart import Quart, Response, request

# About as long as a real reply, which repeats the request's parameters.
PADDING = "x" * 1900

app = Quart(__name__)


@app.get("/health")
async def health() -> str:
    return "ok"


@app.post("/completion")
async def complete() -> Response:
    body = msgspec.json.decode(await request.get_data())
    reply = {"content": PADDING, "tokens_predicted": body["n_predict"], "timings": {"prompt_n": 0}}
    return Response(msgspec.json.encode(reply), content_type="application/json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", required=True)
    args, _ = parser.parse_known_args()
    config = Config()
    config.bind = [f"{args.host}:{args.port}"]
    asyncio.run(serve(app, config))


if __name__ == "__main__":
    main()
