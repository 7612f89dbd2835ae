"""On an H100, `llama` decodes at 70% or more of what the memory's bandwidth allows."""

import pytest

from tests.gpu.loops import on_an_h100

pytestmark = pytest.mark.gpu


def test_llama_is_bound_by_the_memorys_bandwidth(measured):
    result = measured("llama", "standard", seconds=15, heat_seconds=15)
    share = result["share_of_peak"]
    print(
        f"\nllama: {result['perf']:.1f} tokens/s, {f'{share:.1%}' if share else 'an unknown share'} of the peak"
    )
    assert "host-bound" not in result["flags"]
    assert not on_an_h100() or share >= 0.7
