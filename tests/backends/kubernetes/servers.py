"""Start every server of the test cluster, as its namespaces' first process. They all end when its input does."""

import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.backends.kubernetes import guest
from tests.backends.kubernetes.guest import CONDA, GATEWAY


def make_network():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "docker"))] == []
    commands = ["link set lo up", "link add nodes type bridge", f"address add {GATEWAY}/24 dev nodes"]
    for tap in ("tap1", "tap2"):
        commands += [f"tuntap add {tap} mode tap", f"link set {tap} master nodes up"]
    subprocess.run(
        ["ip", "-batch", "-"], input="\n".join([*commands, "link set nodes up"]), text=True, check=True
    )


def api_server_command():
    return [
        CONDA / "bin/kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={GATEWAY}",
        "--authorization-mode=RBAC",
        "--token-auth-file=tokens.csv",
        "--service-cluster-ip-range=203.0.113.0/24",
        "--service-account-issuer=test",
        "--kubelet-preferred-address-types=InternalIP",
        *(
            f"--{name}=certificate"
            for name in ("tls-cert-file", "client-ca-file", "kubelet-client-certificate")
        ),
        *(f"--{name}=key" for name in ("tls-private-key-file", "kubelet-client-key")),
        *(f"--service-account-{name}-file=key" for name in ("key", "signing-key")),
    ]


def main(folder):
    def start(name, *command):
        with (folder / f"{name}.log").open("w") as log:
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, start_new_session=True
            )

    make_network()
    for number in (1, 2):
        start(f"qemu{number}", *guest.qemu_command(folder, number))
    start("registry-inside", "docker-registry", "serve", "registry-inside.json")
    start("etcd", CONDA / "bin/etcd", "--data-dir=etcd", "--unsafe-no-fsync")
    start("api-server", *api_server_command())
    ready = [CONDA / "bin/kubectl", "--kubeconfig=admin.kubeconfig", "get", "--raw=/readyz"]
    while subprocess.run(ready, cwd=folder, capture_output=True, check=False).returncode:
        time.sleep(1)
    common = ("--kubeconfig=admin.kubeconfig", "--leader-elect=false", "--secure-port=0")
    start("scheduler", CONDA / "bin/kube-scheduler", *common)
    controllers = "job,ttl-after-finished,garbagecollector,serviceaccount,resourcequota,nodelifecycle"
    patience = "--node-monitor-grace-period=30m"  # an emulated node on a busy machine can be late
    start(
        "controllers",
        CONDA / "bin/kube-controller-manager",
        *common,
        f"--controllers={controllers}",
        patience,
    )
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
