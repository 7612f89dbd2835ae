import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests.certs

from orchestrator.builder.weights import store
from orchestrator.catalog.benchmark import Pretrained
from orchestrator.errors import BuildError, InputError, NotReadyError
from orchestrator.files import CHUNK_BYTES
from orchestrator.paths import Workspace
from orchestrator.terminal import Progress
from tests.builder.services import make_certificates, serving
from tests.support import write_files

TOKEN = "hf_made-up-for-this-test"
OPEN, GATED = Pretrained(repository="lab/open"), Pretrained(repository="lab/gated", gated=True)
TENSORS = bytes(range(256)) * (CHUNK_BYTES // 128)
FILES = {"config.json": b"{}", "model.safetensors": TENSORS, "original/params.json": b"1", "../up.json": b"2"}


class Handler(BaseHTTPRequestHandler):
    """Answers as the hub does: anyone lists a gated model, and large files redirect to storage elsewhere."""

    def do_GET(self):
        hub, parts = self.server.hub, self.path.strip("/").split("/")
        bearer = self.headers.get("Authorization")
        hub.requests.append((self.command, self.path, bearer, self.headers.get("Range")))
        if parts[0] == "storage":
            self.send_tensors(hub)
        elif "absent" in parts:
            self.answer(404)
        elif parts[0] == "api":
            self.answer(
                200, json.dumps({"sha": "abc", "siblings": [{"rfilename": n} for n in FILES]}).encode()
            )
        elif parts[1].startswith("gated") and bearer != f"Bearer {TOKEN}":
            self.answer(403 if bearer == "Bearer stranger" else 401, **{"X-Error-Code": "GatedRepo"})
        elif parts[-1] == "model.safetensors":
            linked = {"X-Linked-Etag": f'"{hashlib.sha256(TENSORS).hexdigest()}"', "X-Linked-Size": hub.size}
            self.answer(302, Location=f"{hub.storage}/storage", **linked)
        else:
            self.answer(200, FILES["/".join(parts[4:])])

    do_HEAD = do_GET

    def send_tensors(self, hub):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        hub.breaks, broken = hub.breaks - 1, hub.breaks > 0
        self.answer(206 if start else 200, hub.tensors[start:], cut=CHUNK_BYTES - start if broken else None)

    def answer(self, status, body=b"", cut=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def log_message(self, *args):
        pass


class StandInHub:
    def __init__(self):
        self.requests, self.tensors, self.size, self.breaks, self.ranges = [], TENSORS, len(TENSORS), 0, True
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.storage = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def downloads(self):
        return [path for method, path, *_ in self.requests if method == "GET" and not path.startswith("/api")]


@pytest.fixture
def hub(monkeypatch):
    hub = StandInHub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.delenv("MILABENCH_HF_TOKEN", raising=False)
    monkeypatch.setattr(store, "RETRY_SECONDS", (0, 0))
    yield hub
    for server in hub.servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def base(tmp_path):
    return Workspace(tmp_path / "base")


def fetch(base, *models, folder=None):
    store.fetch(models, base, Progress(), folder)
    return store.locate(models[0], base)


def test_only_the_wanted_files_are_fetched_and_only_once(hub, base):
    weights = fetch(base, OPEN, OPEN)
    assert list(weights.manifest.files) == ["config.json", "model.safetensors"]
    assert (weights.folder / "model.safetensors").read_bytes() == TENSORS
    assert weights.manifest.revision == "abc"
    hub.requests.clear()
    assert fetch(base, OPEN) == weights
    assert hub.requests == []


def test_a_glob_cannot_reach_outside_the_models_folder(hub, base):
    weights = fetch(base, Pretrained(repository="lab/open", files=("*/*.json",)))
    assert list(weights.manifest.files) == ["original/params.json"]


def test_every_unavailable_model_is_listed_with_its_url_before_any_download(hub, base):
    others = [Pretrained(repository=name) for name in ("lab/gated-too", "lab/absent")]
    with pytest.raises(NotReadyError, match="set HF_TOKEN") as refusal:
        fetch(base, OPEN, GATED, *others)
    assert refusal.value.cause.splitlines()[1:] == [
        f"  lab/gated is gated, and there is no token: {hub.url}/lab/gated",
        f"  lab/gated-too is gated, and there is no token: {hub.url}/lab/gated-too",
        f"  lab/absent does not exist, or is private: {hub.url}/lab/absent",
    ]
    assert hub.downloads == []


@pytest.mark.parametrize(
    ("token", "error", "message"),
    [
        ("expired", NotReadyError, "refused the token in HF_TOKEN"),
        ("stranger", NotReadyError, "account has no access"),
        ("pasted\nwrongly", InputError, "HF_TOKEN holds a space"),
    ],
)
def test_a_useless_token_is_explained_and_not_shown(hub, base, monkeypatch, token, error, message):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(error, match=message) as refusal:
        fetch(base, GATED)
    assert token.split()[0] not in str(refusal.value)


@pytest.mark.parametrize("variable", ["HF_TOKEN", "MILABENCH_HF_TOKEN"])
def test_the_token_goes_to_the_hub_and_nowhere_else(hub, base, monkeypatch, capsys, variable):
    monkeypatch.setenv(variable, f"{TOKEN}\n")
    fetch(base, GATED)
    assert [bearer for _, path, bearer, _ in hub.requests if path == "/storage"] == [None]
    assert TOKEN not in "".join(capsys.readouterr())
    assert not any(TOKEN.encode() in path.read_bytes() for path in base.root.rglob("*") if path.is_file())


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_transfer_goes_on_from_where_it_stopped(hub, base, ranges):
    hub.breaks, hub.ranges = 3, ranges
    with pytest.raises(BuildError, match="broke off"):
        fetch(base, OPEN)
    with pytest.raises(NotReadyError, match="orch prepare --pretrained"):
        store.locate(OPEN, base)
    assert (fetch(base, OPEN).folder / "model.safetensors").read_bytes() == TENSORS
    assert hub.requests[-1][-1] == f"bytes={CHUNK_BYTES}-"
    assert not list(base.weights.glob("*.partial"))


def test_a_download_with_the_wrong_checksum_is_discarded(hub, base):
    hub.tensors = TENSORS[::-1]
    with pytest.raises(BuildError, match="checksum"):
        fetch(base, OPEN)
    assert not list(base.weights.rglob("*.safetensors"))


def test_damaged_weights_are_noticed_and_fetched_again(hub, base):
    path = fetch(base, OPEN).folder / "model.safetensors"
    path.write_bytes(TENSORS[::-1])
    fetch(base, OPEN)
    assert path.read_bytes() == TENSORS
    path.write_bytes(b"cut short")
    with pytest.raises(NotReadyError, match="incomplete"):
        store.locate(OPEN, base)


def test_too_little_disk_is_found_before_any_download(hub, base):
    hub.size = 1 << 60
    with pytest.raises(NotReadyError, match="larger disk"):
        fetch(base, OPEN)
    assert hub.downloads == []


def test_an_unreachable_hub_is_named_without_its_password(hub, base, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(NotReadyError, match=r"http://127\.0\.0\.1.*--weights-from"):
            fetch(base, OPEN)


@pytest.mark.parametrize("place", [".", "open", "lab/open", "hub/models--lab--open/snapshots/abc"])
def test_a_folder_serves_as_well_as_the_hub(hub, base, tmp_path, place):
    folder = tmp_path / "models"
    write_files(folder / place, {"config.json": "{}"})
    (folder / place / "model.safetensors").write_bytes(TENSORS)
    if "snapshots" in place:
        write_files(folder, {"hub/models--lab--open/refs/main": "abc"})
    copied = fetch(base, OPEN, folder=folder)
    assert hub.requests == []
    assert copied.sha256 == fetch(Workspace(tmp_path / "other"), OPEN).sha256


def test_a_folder_that_lacks_a_model_or_its_tensors_says_which(base, tmp_path):
    write_files(tmp_path / "models", {"open/config.json": "{}"})
    with pytest.raises(
        NotReadyError, match=r"open has no file that matches \*.safetensors\n.*gated is not in"
    ):
        fetch(base, OPEN, GATED, folder=tmp_path / "models")
    with pytest.raises(InputError, match="not a folder"):
        fetch(base, OPEN, folder=tmp_path / "nowhere")


def test_a_repository_that_is_a_path_is_refused(hub, base):
    with pytest.raises(InputError, match="OWNER/NAME"):
        fetch(base, Pretrained(repository="../../elsewhere"))


class Mirror(Handler):
    """Serves large files itself, with their digest as the plain ETag."""

    tensors = TENSORS

    def do_GET(self):
        if self.path.startswith("/api"):
            self.answer(
                200, json.dumps({"sha": "abc", "siblings": [{"rfilename": "a.safetensors"}]}).encode()
            )
        else:
            self.answer(200, self.tensors, ETag=f'W/"{hashlib.sha256(TENSORS).hexdigest()}"')

    do_HEAD = do_GET


def test_a_mirror_with_the_sites_certificate_is_trusted_and_its_files_are_checked_by_digest(
    hub, base, tmp_path, monkeypatch
):
    model = Pretrained(repository="lab/open", files=("*.safetensors",))
    authority, certificate = make_certificates(tmp_path)
    with serving(Mirror, certificate) as address:
        monkeypatch.setenv("HF_ENDPOINT", f"https://{address}")
        with pytest.raises(NotReadyError, match="certificate is not trusted"):
            fetch(base, model)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
        monkeypatch.setattr(Mirror, "tensors", TENSORS[::-1])
        with pytest.raises(BuildError, match="checksum"):
            fetch(base, model)
        monkeypatch.setattr(Mirror, "tensors", TENSORS)
        assert (fetch(base, model).folder / "a.safetensors").read_bytes() == TENSORS
