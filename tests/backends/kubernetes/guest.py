"""Write a node's disk and QEMU command. A kubelet changes its kernel's settings, so it never runs on the host."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests import support

PROGRAMS = Path(os.environ.get("ORCH_TEST_KUBERNETES_PROGRAMS", "/opt/orch-kubernetes"))
DEBIAN, CONDA = PROGRAMS / "debian", PROGRAMS / "conda"
GATEWAY = "192.0.2.1"
"""The control plane and the registry. Node N has the address 192.0.2.1N."""
PAUSE = "localhost/pause:1"
MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "overlay", "veth")
KERNEL_OPTIONS = (
    "console=ttyS0 quiet no_timer_check tsc=reliable cryptomgr.notests "
    "highres=off mitigations=off init_on_alloc=0 norandmaps hardened_usercopy=off audit=0 psi=0 lsm=capability"
)
"""The second line spares the emulator work. With precise timers, Go's programs wake it every 20 microseconds."""
FIRST_INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
modprobe -a {" ".join(MODULES)}
mount -t ext4 -o noatime /dev/vda /disk
exec switch_root /disk /init
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "makeIPTablesUtilChains": False,
    "authentication": {"x509": {"clientCAFile": "/etc/certificate"}},
    "tlsCertFile": "/etc/certificate",
    "tlsPrivateKeyFile": "/etc/key",
    "runtimeRequestTimeout": "10m",
    "clusterDNS": ["203.0.113.10"],
    "serializeImagePulls": False,
    # Emulated, a kubelet's rounds would take most of its node's time. Containers still get their limits.
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "localStorageCapacityIsolation": False,
    "evictionHard": {},
    "nodeStatusUpdateFrequency": "1m",
    "containerLogMonitorInterval": "1h",
    "volumeStatsAggPeriod": "1h",
    "cpuManagerReconcilePeriod": "1h",
    "syncFrequency": "10m",
}
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": "10.0.NUMBER.0/24", "routes": [{"dst": "10.0.0.0/16"}]},
        }
    ],
}
CONTAINERD = """
    version = 2
    [plugins."io.containerd.grpc.v1.cri"]
    sandbox_image = "{pause}"
    disable_apparmor = true
    [plugins."io.containerd.grpc.v1.cri".registry.mirrors."{registry}"]
    endpoint = ["http://{gateway}:5000"]
"""


def busybox():
    return next(path for path in (DEBIAN / "bin/busybox", DEBIAN / "usr/bin/busybox") if path.exists())


def write_initrd(folder):
    """Write what the kernel starts with: the modules that it needs to mount the disk."""
    [modules], root = DEBIAN.glob("**/lib/modules/*"), folder / "initrd.d"
    for name in ("dev", "disk", f"lib/modules/{modules.name}"):
        (root / name).mkdir(parents=True)
    for module in modules.rglob("*.ko*"):
        if re.match(r"virtio|(net_)?failover|overlay|veth", module.name):
            shutil.copy(module, root / "lib/modules" / modules.name)
    _install(busybox(), root / "bin")
    (root / "init").write_text(FIRST_INIT)
    (root / "init").chmod(0o755)
    subprocess.run([busybox(), "depmod", "-b", root, modules.name], check=True)
    names = "\n".join(str(path.relative_to(root)) for path in root.rglob("*")).encode()
    pack = [busybox(), "cpio", "-o", "-H", "newc", "-F", folder / "initrd"]
    subprocess.run(pack, input=names, cwd=root, check=True, capture_output=True)


def unpack_images(folder, archives):
    """Put images in the nodes' store beforehand. An emulated node takes a minute to unpack Debian's layer."""
    with tempfile.TemporaryDirectory(prefix="containerd-", dir="/tmp") as state:  # a socket's path is short
        settings = Path(state, "config.toml")
        settings.write_text(
            'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n'
        )
        address = f"--address={state}/socket"
        places = [
            f"--config={settings}",
            f"--root={folder}/root/var/lib/containerd",
            f"--state={state}",
            address,
        ]
        with subprocess.Popen([support.program("containerd"), "--log-level=error", *places]) as store:
            try:
                for archive in archives:
                    load = [support.program("ctr"), address, "--connect-timeout=120s", "--namespace=k8s.io"]
                    subprocess.run(
                        [*load, "images", "import", archive], check=True, stdout=subprocess.DEVNULL
                    )
            finally:
                store.terminate()


def write_pause_image(path):
    """Write the image that holds a pod's namespaces open. It is BusyBox alone."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(busybox(), "busybox")
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/busybox", "sleep", "9999999"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [PAUSE]}]
    files = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    with tarfile.open(path, "w") as archive:
        for name, data in (files | {"layer.tar": layer.getvalue()}).items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_disk(folder, registry):
    """Write the disk that both nodes start from, with whatever `folder`/root holds already."""
    root = folder / "root"
    for name in ("dev", "proc", "sys", "run", "tmp", "var/log", "var/lib"):
        (root / name).mkdir(parents=True, exist_ok=True)
    _install(busybox(), root / "bin")
    engine = map(support.program, ("containerd", "containerd-shim-runc-v2", "runc"))
    for program in (*engine, CONDA / "bin/kubelet"):
        _install(program, root / "sbin", libraries_under=root)
    for plugin in ("ptp", "loopback", "host-local"):
        _install(CONDA / "lib/cni" / plugin, root / "opt/cni/bin", libraries_under=root)
    files = {
        "init": Path(__file__).with_name("guest_init.sh").read_text(),
        "etc/passwd": "root:x:0:0::/:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        "etc/hosts": "127.0.0.1 localhost\n",
        "etc/resolv.conf": "",
        "etc/kubelet.json": json.dumps(KUBELET),
        "etc/cni/net.d/pods.conflist": json.dumps(NETWORK),
        "etc/containerd/config.toml": CONTAINERD.format(registry=registry, gateway=GATEWAY, pause=PAUSE),
        "etc/kubeconfig": (folder / "admin.kubeconfig").read_text(),
        **{f"etc/{name}": (folder / name).read_text() for name in ("certificate", "key")},
    }
    (support.write_files(root, files) / "init").chmod(0o755)
    make = [support.program("mkfs.ext4"), "-q", "-O", "^has_journal,^metadata_csum", "-d", root]
    subprocess.run([*make, folder / "disk", "4G"], check=True, capture_output=True)
    shutil.rmtree(root)


def qemu_command(folder, number):
    libraries = DEBIAN / "usr/lib/x86_64-linux-gnu"
    [kernel] = DEBIAN.glob("boot/vmlinuz-*")
    return [
        *("env", f"LD_LIBRARY_PATH={libraries}:{DEBIAN}/lib/x86_64-linux-gnu"),
        *(f"QEMU_MODULE_DIR={libraries}/qemu", f"TMPDIR={folder}", DEBIAN / "usr/bin/qemu-system-x86_64"),
        *("-L", DEBIAN / "usr/share/qemu", "-L", DEBIAN / "usr/share/seabios"),
        *("-accel", "tcg", "-m", "1536", "-nodefaults", "-display", "none", "-no-reboot"),
        *("-serial", f"file:{folder}/node{number}.log", "-kernel", kernel, "-initrd", folder / "initrd"),
        *("-append", f"{KERNEL_OPTIONS} number={number} other={3 - number}"),
        *("-drive", f"file={folder}/disk,format=raw,if=virtio,snapshot=on"),
        *("-netdev", f"tap,id=net,ifname=tap{number},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=net,mac=52:54:00:00:00:0{number},romfile="),
    ]


def _install(program, folder, libraries_under=None):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(program, folder)
    needed = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    for library in re.findall(r"(/\S+) \(", needed) if libraries_under else ():
        copy = libraries_under / os.path.normpath(library)[1:]
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
