"""Check that a serving benchmark gives no figure that the machine has not earned."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.harness.serving.reply import Reply
from orchestrator.harness.serving.settings import Settings

CHECKS = (
    "no-failed-requests",
    "no-cache-hits",
    "exact-lengths",
    "streamed-replies",
    "no-speculation",
    "finite-logits",
    "varied-logits",
    "steady-logits",
    "client-kept-up",
)
MIN_LOGPROB_SPREAD = 1e-3
DRIFT_FLOOR, DRIFT_OVER_NOISE = 0.1, 3
"""How far the log-probabilities may move: this floor, and this many times what rounding alone moved them."""
MAX_ONE_PIECE_SHARE = 0.5
"""Up to here, the median latencies are still those of replies that were timed token by token."""
MAX_CLIENT_CPU = 0.8
"""The share of a core above which the client may be what limits the rate."""
_COUNTERS = {
    "no-cache-hits": (r"prefix_cache_hits|cached_tokens", "tokens that came from its cache"),
    "no-speculation": (r"spec_decode_num_draft_tokens", "drafted tokens"),
}


class CheckError(Exception):
    """A check failed, so measuring any further would be in vain."""

    def __init__(self, check: str, detail: str) -> None:
        super().__init__(f"{check}: {detail}")
        self.check, self.detail = check, detail


def check_reply(reply: Reply, settings: Settings) -> None:
    """Raise CheckError unless a finished reply is the whole work that was asked for."""
    if not reply.usage:
        raise CheckError("no-failed-requests", "a reply ended without its `usage`")
    if reply.cached:
        raise CheckError("no-cache-hits", f"{reply.cached} tokens of a prompt came from the server's cache")
    if reply.drafted:
        raise CheckError("no-speculation", f"the server drafted {reply.drafted} tokens of a reply")
    found = reply.usage.get("prompt_tokens"), reply.usage.get("completion_tokens")
    if found != (settings.input_tokens, settings.output_tokens) or reply.streamed > settings.output_tokens:
        raise CheckError(
            "exact-lengths",
            f"a request for {settings.input_tokens} tokens in and {settings.output_tokens} out had "
            f"{found[0]} in and {found[1]} out, in {reply.chunks} chunks",
        )


def check_streaming(in_one_piece: int, replies: int) -> None:
    """Raise CheckError if most replies were not streamed. vLLM merges the chunks of a few fast ones."""
    if in_one_piece > MAX_ONE_PIECE_SHARE * replies:
        detail = f"{in_one_piece} of {replies} replies came in one piece, so their tokens can't be timed"
        raise CheckError("streamed-replies", detail)


def check_logprobs(logprobs: Sequence[Any]) -> None:
    """Raise CheckError unless these are log-probabilities, and differ. A NaN arrives as null, or as vLLM's -9999."""
    for value in logprobs or [None]:
        if not (isinstance(value, int | float) and math.isfinite(value) and -9999 < value <= 1e-3):
            raise CheckError("finite-logits", f"the likeliest token has the log-probability {value}")
    if max(logprobs) - min(logprobs) < MIN_LOGPROB_SPREAD:
        detail = f"whatever the prompt, the likeliest token has the log-probability {logprobs[0]:.4g}"
        raise CheckError("varied-logits", detail)


def check_drift(gap: float, noise: float) -> None:
    """Raise CheckError if the sweep moved the log-probabilities by much more than `noise`, as rounding does."""
    if gap > (allowed := DRIFT_FLOOR + DRIFT_OVER_NOISE * noise):
        detail = f"after the sweep, the same prompts' log-probabilities had moved by {gap:.2f}"
        raise CheckError("steady-logits", f"{detail}, and may move by {allowed:.2f}")


def check_counters(page: str) -> None:
    """Raise CheckError if the server's Prometheus page counts work that it was spared."""
    for check, (name, what) in _COUNTERS.items():
        counts = re.findall(rf"^\w+:(?:{name})_total(?:{{.*}})? (\S+)", page, re.MULTILINE)
        if total := sum(map(float, counts)):
            raise CheckError(check, f"the server counts {total:.0f} {what}")


def check_client(lag_ms: float, cpu_share: float, settings: Settings) -> None:
    """Raise CheckError if the client, and not the server, may have set the pace."""
    if lag_ms > settings.max_client_lag_ms:
        raise CheckError(
            "client-kept-up",
            f"the client was {lag_ms:.0f} ms late at the 99th percentile, and may be {settings.max_client_lag_ms:g}",
        )
    if cpu_share > MAX_CLIENT_CPU and not settings.allow_shared_cores:
        raise CheckError("client-kept-up", f"the client used {cpu_share:.0%} of its core")


def check_none_forgotten(waiting: Iterable[Reply], newest_done_due: float, settings: Settings) -> None:
    """Raise CheckError for a request that stood still while one that was due much later was served whole.

    A latency is known only once its token comes, so a request that is never answered would be in no percentile.
    """
    for reply in waiting:
        if (silence := newest_done_due - (reply.last or reply.due)) > settings.max_ttft_ms / 1000:
            detail = f"a request got no token for over {silence:.1f} s, while later ones were served whole"
            raise CheckError("no-failed-requests", detail)
