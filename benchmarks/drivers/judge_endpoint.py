"""An endpoint that costs next to nothing, with a latency, a quota and a share of failures.

It prints its port, and serves until its stdin closes. GET returns how often it gave each status.
"""

import argparse
import asyncio
import json
import random
import re
import sys
import time
from collections import Counter

parser = argparse.ArgumentParser()
parser.add_argument("--latency", type=float, default=0.1)
parser.add_argument(
    "--quota", type=float, help="requests a second, of which a second's worth may be saved up"
)
parser.add_argument("--failing", type=float, default=0.0, help="the share of requests that get a 500")
parser.add_argument("--refusing", type=float, default=0.0, help="the share that get a 429, at any rate")
options = parser.parse_args()

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
VERDICT = {"explanation": "The reply follows from the question, and its sentences connect.", "verdict": "yes"}
MESSAGE = {"role": "assistant", "content": json.dumps(VERDICT)}
COMPLETION = {
    "id": "c",
    "object": "chat.completion",
    "created": 1,
    "model": "gpt-6-luna",
    "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 300, "completion_tokens": 20, "total_tokens": 320},
}


def response(status, content, headers=""):
    body = json.dumps(content)
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
    return f"{head}{headers}\r\n{body}".encode()


RESPONSES = {
    200: response(200, COMPLETION),
    429: response(429, {"error": {"message": "Too many requests."}}, "Retry-After: 1\r\n"),
    500: response(500, {"error": {"message": "Internal error."}}),
}


class Provider:
    def __init__(self):
        self.given, self.random = Counter(), random.Random(1)
        self.allowance, self.checked = options.quota, time.monotonic()

    def status(self):
        if options.quota:
            before, self.checked = self.checked, time.monotonic()
            self.allowance = min(self.allowance + (self.checked - before) * options.quota, options.quota)
            if self.allowance < 1:
                return 429
            self.allowance -= 1
        if options.refusing and self.random.random() < options.refusing:
            return 429
        return 500 if self.random.random() < options.failing else 200


class Connection(asyncio.Protocol):
    provider = Provider()

    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, complete, body = self.received.partition(b"\r\n\r\n")
        if not complete or len(body) < int(found[1] if (found := LENGTH.search(head)) else 0):
            return
        self.received = b""
        if head.startswith(b"GET"):
            self.send(response(200, self.provider.given))
            return
        status = self.provider.status()
        self.provider.given[status] += 1
        delay = options.latency if status == 200 else 0
        asyncio.get_running_loop().call_later(delay, self.send, RESPONSES[status])

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=2048)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
