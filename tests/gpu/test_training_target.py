"""On an H100, a compiled Llama of a billion parameters trains above 41.8% MFU."""

import pytest

from tests.gpu.loops import on_an_h100

pytestmark = pytest.mark.gpu


def test_a_compiled_1b_llama_reaches_its_mfu(measured):
    result = measured("pretrain-single", "small", seconds=20, heat_seconds=30)
    mfu = result["mfu"]
    print(f"\n1B Llama: {result['perf']:,.0f} tokens/s, MFU {f'{mfu:.1%}' if mfu else 'unknown'}")
    assert "host-bound" not in result["flags"]
    assert not on_an_h100() or mfu > 0.418
