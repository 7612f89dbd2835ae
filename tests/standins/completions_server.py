"""A stand-in for a server on an accelerator: OpenAI's completions API, with known timing and faults to plant.

It needs only the standard library, so a workload's folder may hold a copy: `python completions_server.py PORT [JSON]`.
"""

import asyncio
import json
import os
import random
import signal
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

FIRST_FAULTY_REQUEST = 6
"""Most faults wait for this request under load. Those of the probe, which ask for log-probabilities, don't count."""


@dataclass
class CompletionsServer:
    ttft_ms: float = 200.0
    tpot_ms: float = 20.0
    tpot_ms_per_user: float = 0.0
    """What each request in flight adds to the time of a token."""
    tokens_per_chunk: int = 1
    counts_in_chunks: bool = True
    """Whether each chunk has a count and no text, as vLLM's have, or text and no count, as llama.cpp's."""
    first_chunk_tokens: int = 1
    logprob_noise: float = 0.0
    """The deviation between two answers to one prompt, as with experts that are chosen at random."""
    fault: str = ""

    def __post_init__(self):
        self.in_flight = self.most_in_flight = self.under_load = 0
        self.is_dying = False
        self._chance = random.Random(0)
        self.prompts = Counter()

    def tokens_per_second(self, users, output_tokens):
        """Return the true rate of a closed loop."""
        tpot_ms = self.tpot_ms + users * self.tpot_ms_per_user
        return 1000 * users * output_tokens / (self.ttft_ms + (output_tokens - 1) * tpot_ms)

    async def listen(self, port=0):
        return await asyncio.start_server(self._answer, "127.0.0.1", port, backlog=4096)

    async def _answer(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            if head.startswith("get"):
                _send_page(writer, 503 if self.is_dying else 200, self._page(head.split()[1]))
            else:
                body = await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
                await self._complete(json.loads(body), reader, writer)
        writer.close()

    def _page(self, path):
        if path == "/v1/models":
            return json.dumps({"data": [{"id": "stand-in"}]})
        counts = {"prefix_cache_hits": "quiet-cache", "spec_decode_num_draft_tokens": "speculation"}
        return "".join(
            f'vllm:{name}_total{{engine="0"}} {16.0 * (self.fault == fault)}\n'
            for name, fault in counts.items()
        )

    async def _complete(self, request, reader, writer):
        self.prompts[tuple(request["prompt"])] += 1
        self.under_load += not request.get("logprobs")
        fault = self.fault if self.under_load == FIRST_FAULTY_REQUEST else ""
        if fault == "out-of-memory":
            return self._die(writer)
        if fault == "refusal":
            return _send_page(writer, 503, "the queue is full")
        if fault == "forgetting":
            return await reader.read()
        if fault == "stalling-the-client":
            self._stalls = asyncio.create_task(_stall(os.getppid()))
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            async for event in self._events(request, fault):
                if reader.at_eof() or writer.is_closing():
                    return None
                data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
                writer.write(b"%x\r\n%s\r\n" % (len(data), data))
                if fault == "hanging-up":
                    return None
            return writer.write(b"0\r\n\r\n")
        finally:
            self.in_flight -= 1

    def _die(self, writer):
        """As vLLM does: the engine's error, one for each request, and a clean exit a little later."""
        print("(EngineCore) ERROR torch.OutOfMemoryError: CUDA out of memory.", flush=True)
        print("(APIServer) ERROR EngineDeadError: the engine is gone.", flush=True)
        self.is_dying = True
        asyncio.get_running_loop().call_later(2, os._exit, 0)
        _send_page(writer, 500, "the engine is gone")

    async def _events(self, request, fault):
        loop, wanted, sent = asyncio.get_running_loop(), request["max_tokens"], 0
        total = wanted - (fault == "early-stop" or not request.get("ignore_eos"))
        is_hit = self.fault == "cache" and self.prompts[tuple(request["prompt"])] > 1
        usage = {
            "prompt_tokens": len(request["prompt"]) - (fault == "truncation"),
            "prompt_tokens_details": {"cached_tokens": len(request["prompt"]) * is_hit},
        }
        due = loop.time() + self.ttft_ms / 1000
        is_probe = request.get("logprobs")  # it is answered at once, and so in one piece
        first = total if is_probe or fault == "one-merged-reply" else self.first_chunk_tokens
        for count in range(1, total + 1):
            await asyncio.sleep(0 if is_probe else due - loop.time())
            due += (self.tpot_ms + self.in_flight * self.tpot_ms_per_user) / 1000
            if count == total or (count >= first and (count - first) % self.tokens_per_chunk == 0):
                yield self._chunk(request, count - sent, usage | {"completion_tokens": count})
                sent = count
            if fault == "error-event":
                yield {"error": {"message": "the engine died"}}
        timings = {"cache_n": 5 * (fault == "llama-cache"), "draft_n": 3 * (fault == "llama-drafts")}
        yield {"choices": [], "usage": usage | {"completion_tokens": total}, "timings": timings}
        yield "[DONE]"

    def _chunk(self, request, tokens, usage):
        choice = {"text": "" if self.counts_in_chunks else " word" * tokens}
        if request.get("logprobs"):
            choice["logprobs"] = {"token_logprobs": [self._logprob(request["prompt"])] * tokens}
        return {"choices": [choice], "usage": usage if self.counts_in_chunks else None}

    def _logprob(self, prompt):
        has_drifted = self.fault == "drift" and self.under_load > 0
        sound = random.Random(sum(prompt) + has_drifted).gauss(-7, 0.35) + self._chance.gauss(
            0, self.logprob_noise
        )
        return {"nan": None, "uniform-logits": -6.9, "zero-logprobs": 0.0}.get(self.fault, sound)


def _send_page(writer, code, text):
    writer.write(f"HTTP/1.1 {code} -\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())


async def _stall(client):
    """Keep the process that started this one stopped for most of the time, as a busy core would."""
    while True:
        os.kill(client, signal.SIGSTOP)
        await asyncio.sleep(0.2)
        os.kill(client, signal.SIGCONT)
        await asyncio.sleep(0.05)


async def _serve(port, options="{}"):
    await (await CompletionsServer(**json.loads(options)).listen(int(port))).serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
