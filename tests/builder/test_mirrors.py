"""Builds behind a private CA, mirrors and a proxy, and with no registry."""

import gzip
import hashlib
import os
import shutil
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest

from orchestrator.builder import network
from orchestrator.builder.images.bases import pull_base
from orchestrator.builder.log import BuildLog
from orchestrator.builder.oci.engine import Engine
from orchestrator.builder.stacks import PLATFORMS, this_platform
from orchestrator.execution.debug_log import debug_log
from orchestrator.terminal import Progress
from tests import support
from tests.builder.services import add_image_for_both_cpus, add_wheel, files_of, make_certificates, serving
from tests.engines import python_workload

PASSWORD = "correct-horse-battery"


def apt_repository(folder, suite):
    """One package, `greeting`, which has /usr/share/greeting."""
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n"
    support.write_files(folder / "source", {"DEBIAN/control": control, "usr/share/greeting": "hello"})
    deb = folder / "greeting.deb"
    subprocess.run(
        [support.program("dpkg-deb"), "-b", folder / "source", deb], check=True, capture_output=True
    )
    digest = hashlib.sha256(deb.read_bytes()).hexdigest()
    listing = f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
    for cpu in ("amd64", "arm64"):
        (lists := folder / f"dists/{suite}/main/binary-{cpu}").mkdir(parents=True)
        (lists / "Packages.gz").write_bytes(gzip.compress(listing.encode()))


@pytest.mark.engine
@pytest.mark.parametrize("runtime", ["docker", "podman"])
def test_private_mirrors_behind_tls_are_used_and_leave_no_trace(
    runtime, request, orch, family, mine, tmp_path
):
    if runtime == "podman":
        request.getfixturevalue("podman")
        family.copy_to_podman()
    authority, certificate = make_certificates(tmp_path)
    add_wheel(tmp_path / "site/pypi", "alpha", "1.0", script="alpha")
    apt_repository(tmp_path / "site/debian", "trixie")
    folder = python_workload(mine, "private", **{"requirements.in": "alpha"})
    with (folder / "workload.yaml").open("a") as definition:
        definition.write("system_packages: greeting\n")
    options = ["--arch", "cpu", "--runtime", runtime, "--base-image", family.base]
    with serving(files_of(tmp_path / "site", f"me:{PASSWORD}"), certificate) as address:
        site = f"https://me:{PASSWORD}@{address}"
        env = {
            "PIP_INDEX_URL": f"{site}/pypi",
            "ORCH_APT_MIRROR": f"{site}/debian",
            "SSL_CERT_FILE": str(authority),
        }
        env |= {"no_proxy": f"127.0.0.1,{PASSWORD}"}
        result = orch("build", *options, "--workloads", mine, "--select", "private", env=env)

    reference = result.stdout.split()[-1]
    run = [runtime, "run", "--rm", "--network=none", reference, "sh", "-c", "cat /usr/share/greeting; alpha"]
    assert subprocess.check_output(run, text=True) == "hello1.0\n"
    saved = subprocess.check_output([runtime, "save", reference])
    logs = b"".join(path.read_bytes() for path in (orch.base / "logs").iterdir())
    for trace in (PASSWORD, address, authority.read_text().splitlines()[1], str(tmp_path)):
        assert saved.count(trace.encode()) == 0, trace
    assert PASSWORD.encode() not in logs and PASSWORD not in result.stderr


@pytest.mark.engine
def test_apt_goes_through_the_proxy_and_its_failure_is_shown(build, family, mine, nothing_here):
    asked = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

    folder = python_workload(mine, "proxied")
    with (folder / "workload.yaml").open("a") as definition:
        definition.write("system_packages: absent\n")
    with serving(Proxy) as address:
        env = {"HTTP_PROXY": f"http://{address}", "ORCH_APT_MIRROR": f"http://{nothing_here}/debian"}
        result = build("proxied", env=env | {"http_proxy": "", "no_proxy": "", "NO_PROXY": ""}, code=1)
    assert asked and all(url.startswith(f"http://{nothing_here}/debian/") for url in asked)
    assert "403" in result.errors["proxied"]
    assert not family.leftovers()


@pytest.fixture
def empty_podman(podman, tmp_path, monkeypatch):
    """An engine with no image at all, on a machine with no mmdebstrap."""
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/graph"\nrunroot = "/tmp/podman-{os.getpid()}/vfs"\n'
    (tmp_path / "storage.conf").write_text(storage)
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(tmp_path / "storage.conf"))
    (tools := tmp_path / "bin").mkdir()
    for name in ("podman", "runc", "conmon", "env", "nice", "sh"):
        (tools / name).symlink_to(shutil.which(name) or support.program(name))
    return {"PATH": str(tools), "DOCKER_HOST": f"unix://{tmp_path}/none"}


@pytest.mark.engine
def test_with_no_base_to_be_had_auto_takes_venv_and_says_how_to_get_containers(
    orch, empty_podman, mine, nothing_here
):
    python_workload(mine, "job")
    options = ["build", "--arch", "cpu", "--workloads", mine, "--select", "job"]
    env = empty_podman | {"ORCH_HUB_MIRROR": nothing_here}
    said = orch(*options, env=env).stderr
    assert "Using the venv runtime" in said and "Install mmdebstrap" in said
    assert "Install mmdebstrap" in orch(*options, "--runtime", "podman", env=env, code=1).stderr


@pytest.mark.engine
def test_a_base_from_a_registry_is_pinned_by_its_digest_and_is_the_one_for_the_platform(
    docker, registry, tmp_path, monkeypatch
):
    name, log = f"{registry}/bases/debian", BuildLog(tmp_path / "log", "test", Progress())
    digest = add_image_for_both_cpus(registry, "bases/debian", "1")
    monkeypatch.setenv("ORCH_HUB_MIRROR", registry)
    engine, ours = Engine("docker"), this_platform()
    try:
        assert pull_base(engine, "bases/debian:1", ours, log)[0] == f"{name}@{digest}"
        for platform in (*(other for other in PLATFORMS if other != ours), ours):
            assert engine.get(pull_base(engine, "bases/debian:1", platform, log)[0]).platform == platform
    finally:
        for image in docker.api.images(filters={"label": f"from={registry}"}, quiet=True):
            docker.api.remove_image(image, force=True)


def test_pips_own_settings_reach_uv_unless_uv_has_its_own(tmp_path, monkeypatch):
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = https://me:1%2@127.0.0.1/simple\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert network.uv_settings()["UV_DEFAULT_INDEX"] == "https://me:1%2@127.0.0.1/simple"
    monkeypatch.setenv("UV_INDEX_URL", "https://127.0.0.1/other")
    assert "UV_DEFAULT_INDEX" not in network.uv_settings()


@pytest.mark.parametrize(
    ("name", "value", "printed"),
    [
        ("https_proxy", "bob:Tr0ub4dor@proxy:3128", "can't reach bob:Tr0ub4dor@proxy:3128"),
        ("HTTP_PROXY", "http://bob:Tr0ub4dor/x9@proxy:3128", 'invalid port ":Tr0ub4dor" after host'),
        ("PIP_INDEX_URL", "https://me:a/Tr0ub4dor@host/simple", "GET https://me:a%2FTr0ub4dor@host/simple"),
        ("ORCH_APT_MIRROR", "https://me:Tr0ub4d%6Fr@host/debian", "the password Tr0ub4dor was refused"),
        ("UV_INDEX_OURS_PASSWORD", "Tr0ub4dor", "UV_INDEX_OURS_PASSWORD=Tr0ub4dor"),
    ],
)
def test_no_password_reaches_a_build_log_or_its_error(tmp_path, monkeypatch, name, value, printed):
    monkeypatch.setenv(name, value)
    log = BuildLog(tmp_path / "log", "job", Progress())
    log.run(["echo", printed], os.environ)
    for text in (str(log.failure(f"It failed with {value}.")), log.path.read_text()):
        assert "Tr0ub4d" not in text and "***" in text and printed[:3] in text


def test_a_proxy_with_no_scheme_gets_one_for_apt(monkeypatch):
    monkeypatch.setenv("http_proxy", "bob:pw@proxy:3128")
    assert network.proxies()["http_proxy"] == "http://bob:pw@proxy:3128"


@pytest.mark.engine
def test_requests_to_the_engine_are_in_the_debug_log(docker, nothing_here, tmp_path):
    engine, log = Engine("docker"), BuildLog(tmp_path / "log", "job", Progress())
    with debug_log({}) as commands:
        commands.save_in(tmp_path)
        assert engine.pull(f"{nothing_here}/absent:1", "linux/amd64", log)
        assert engine.push(f"{nothing_here}/absent:1", log)
    assert [line.partition(" ")[2] for line in (tmp_path / "debug.log").read_text().splitlines()] == [
        f"docker-api: pull --platform linux/amd64 {nothing_here}/absent:1",
        f"docker-api: push {nothing_here}/absent:1",
    ]
