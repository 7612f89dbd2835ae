"""Call OpenAI's completions API on loopback.

It speaks HTTP itself, so that it runs beside any engine's libraries, with no pool to limit its connections.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

HOST = "127.0.0.1"
_READ_BYTES = 1 << 16


class RequestError(Exception):
    """A request was refused, or its reply broke off or made no sense."""


@dataclass(frozen=True)
class Endpoint:
    """A server's port, and the name of the model that it serves."""

    port: int
    model: str = ""

    def request(self, prompt: list[int], output_tokens: int, **options: Any) -> bytes:
        """Return the body of a request for exactly this many tokens, streamed, with a count in each chunk."""
        body = {
            "model": self.model,
            "prompt": prompt,
            "max_tokens": output_tokens,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        }
        return json.dumps(body | options, separators=(",", ":")).encode()

    async def get(self, path: str) -> bytes:
        """Return a page, or raise RequestError."""
        return b"".join([part async for part in self._exchange("GET", path)])

    async def events(self, body: bytes) -> AsyncGenerator[dict[str, Any], None]:
        """Send a request, and yield each event of its reply as it comes. Closing this cancels the request."""
        rest = b""
        async with aclosing(self._exchange("POST", "/v1/completions", body)) as parts:
            async for part in parts:
                *lines, rest = (rest + part).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                        yield _event(data)

    async def _exchange(self, method: str, path: str, body: bytes = b"") -> AsyncGenerator[bytes, None]:
        head = (
            f"{method} {path} HTTP/1.1\r\nHost: {HOST}:{self.port}\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writer = None
        try:
            reader, writer = await asyncio.open_connection(HOST, self.port)
            writer.write(head.encode() + body)
            status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").lower().split("\r\n")
            headers = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
            if (code := int(status.partition(" ")[2][:3])) != 200:
                text = b"".join([part async for part in _body(reader, headers)]).decode(errors="replace")
                raise RequestError(f"the server answered HTTP {code}: {text[:300]}")
            async for part in _body(reader, headers):
                yield part
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            raise RequestError(f"the connection broke ({type(error).__name__}: {error})") from error
        finally:
            if writer:
                writer.close()


async def _body(reader: asyncio.StreamReader, headers: Mapping[str, str]) -> AsyncIterator[bytes]:
    if headers.get("transfer-encoding") == "chunked":
        while size := int((await reader.readuntil(b"\r\n")).partition(b";")[0], 16):
            yield (await reader.readexactly(size + 2))[:-2]
    elif "content-length" in headers:
        yield await reader.readexactly(int(headers["content-length"]))
    else:
        while part := await reader.read(_READ_BYTES):
            yield part


def _event(data: bytes) -> dict[str, Any]:
    try:
        event = json.loads(data)
    except ValueError:
        event = None
    if not isinstance(event, dict) or event.get("error"):
        raise RequestError(f"the server sent {data[:300].decode(errors='replace')}")
    return event
