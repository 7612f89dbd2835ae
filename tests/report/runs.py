"""Write the runs that the tests of several formats share."""

from tests.results.runs import MODEL, Bench, write_run

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>|[a](http://example.invalid)*b*\x1b[2J\n# c"
FORMULA = '=HYPERLINK("x")'


def mixed_run(path):
    """Write a run with one benchmark of each status, on devices of which one is slow."""

    def tamper(draft):
        if draft.benchmark == "crash" and draft.slot == 2:
            draft.fail(reason="It exited with code 1.", log="step 1\nRuntimeError: the last words\n")
        if draft.benchmark == "diverged":
            draft.samples[-1]["loss"] = "nan"
        if draft.benchmark == "fast":
            for sample in draft.samples:
                sample["metrics"] = {"latency_ms": 12.5}
        draft.recorded = draft.benchmark != "stopped"

    benches = [
        Bench("fast", 12_000, facts={"flops_per_unit": 2.5e10}),
        Bench("crash"),
        Bench("slow", 9, "tokens/s", layout="all-devices"),
        Bench("diverged"),
        Bench("middling", 800, weight=0),
        Bench("stopped"),
        Bench("big", skipped="It needs 8 devices."),
    ]
    peaks = {MODEL: {"tflops": {"bf16": 1000}}}
    return write_run(
        path, benches, devices=4, noise=0.005, speed={3: 0.89}, throttled={3}, peaks=peaks, tamper=tamper
    )


def hostile_run(path):
    """Write a run with markup wherever a vendor or a workload can put text."""

    def tamper(draft):
        draft.facts["checks"][0]["name"] = draft.facts["precision"] = MARKUP
        for sample in draft.samples:
            sample["metrics"] = {MARKUP: 1}
        if draft.benchmark == "crash":
            draft.fail(reason=FORMULA + MARKUP, log=f"</pre>{MARKUP}]]>\0\uffff\n")

    benches = [
        Bench("fine", unit=MARKUP, description=MARKUP, args={MARKUP: MARKUP}),
        Bench("crash", unit=FORMULA),
    ]
    nodes = (MARKUP, '"><b id="injected">')
    options = {"devices": 2, "model": MARKUP, "driver": MARKUP, "speed": {(MARKUP, 1): 0.5}, "run_id": MARKUP}
    return write_run(path, benches, nodes=nodes, tamper=tamper, **options)
