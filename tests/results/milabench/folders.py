"""Write run folders in milabench's format."""

import json


def event(kind, data=None, pipe=None):
    return json.dumps({"event": kind, "data": data, "pipe": pipe})


def process(name, rates, *, device=0, exit_code=0, extra=(), ended=True, **config):
    place = {"device": device, "devices": [device]} if device is not None else {}
    lines = [
        event("config", {"name": name, "weight": 1, "plan": {"method": "per_gpu"}, **place, **config}),
        event("start", {"time": 1.0}),
        *(event("data", {"task": "train", "rate": rate, "units": "items/s"}, "data") for rate in rates),
        *extra,
        *([event("end", {"time": 2.0, "return_code": exit_code})] if ended else []),
    ]
    return "\n".join(lines) + "\n"


def write_run(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
