import json
import os
import socket
import time
from pathlib import Path

JOB = json.loads(Path(os.environ["ORCH_JOB"]).read_text())
RESULTS = Path(os.environ["ORCH_RESULTS"])


def steady():
    shm = os.statvfs("/dev/shm")
    seen = {
        "gpus": os.environ["CUDA_VISIBLE_DEVICES"] if JOB["arch"] == "cuda" else None,
        "args": JOB["args"],
        "data": JOB["data_dir"] and Path(JOB["data_dir"], "words").read_text(),
        "plain": os.environ.get("PLAIN"),
        "hush": os.environ.get("HUSH", "")[::-1],
        "shm_mib": shm.f_blocks * shm.f_frsize >> 20,
        "has_token": Path("/var/run/secrets/kubernetes.io").exists(),
    }
    (RESULTS / "seen.json").write_text(json.dumps(seen))
    print("The secret is", os.environ.get("HUSH"))
    lines = (json.dumps({"units": 5, "seconds": 0.01 + step % 3 / 1e4}) + "\n" for step in range(30))
    time.sleep(0.4)
    (RESULTS / "samples.jsonl").write_text("".join(lines))


def span():
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if JOB["node_rank"] == 0:
        assert socket.create_server(address).accept()[0].recv(1) == b"!"
        return steady()
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.2)
    return peer.send(b"!")


def hang():
    print("hanging")
    time.sleep(3600)


def hang_once():
    return steady() if JOB["launch"].endswith("a2") else hang()


def hungry():
    assert b"x" * (1 << 30)


def generate():
    (RESULTS / "words").write_text("made on the host")


globals()[JOB["args"]["act"]]()
