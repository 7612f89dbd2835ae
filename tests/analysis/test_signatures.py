"""Test the signing of kits and runs, with real ssh keys."""

import json
import shutil
import subprocess

import pytest

from orchestrator.errors import InputError
from orchestrator.kit.archive import writing
from orchestrator.results import archive
from orchestrator.terminal import Progress
from tests import support
from tests.analysis.runs import finished, inflate, invoke, seal
from tests.results.runs import Bench, write_run

pytestmark = pytest.mark.engine


@pytest.fixture(autouse=True)
def office(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("acme", "stranger"):
        command = [support.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", f"{name}.key"]
        subprocess.run(command, check=True)
    (tmp_path / "signers").write_text(f"# Bidders\nacme {(tmp_path / 'acme.key.pub').read_text()}")
    (tmp_path / "terms.yaml").write_text("benchmarks: [resnet50]")


@pytest.fixture
def run(tmp_path):
    folder = write_run(tmp_path / "run", steps=8)
    invoke("sign", folder, "--key", "acme.key")
    return folder


def test_a_signed_run_is_accepted_in_its_signers_name_however_it_travels(run, tmp_path):
    for path in (run / "SHA256SUMS", run / "SHA256SUMS.sig", tmp_path / "signers"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (run / "letter.txt").write_text("Dear buyer")
    archive.pack(run, tmp_path / "bid.zip")
    shown = invoke("verify", "bid.zip", "--signers", "signers")
    assert "It is signed by acme. A signature shows who sent the figures, not that they are true." in shown
    verdict = json.loads(
        invoke("check", "bid.zip", "--contract", "terms.yaml", "--signers", "signers", "--json")
    )
    assert verdict["signer"] == "acme"


def test_an_archive_is_signed_beside_itself_and_a_new_signature_replaces_the_old(tmp_path):
    archive.pack(finished(tmp_path / "run"), tmp_path / "bid.tar.gz")
    check = ("check", "bid.tar.gz", "--contract", "terms.yaml", "--signers", "signers")
    assert "It is not signed" in invoke(*check, code=1)
    invoke("sign", "bid.tar.gz", "--key", "stranger.key")
    assert "a key that signers does not allow" in invoke(*check, code=1)
    invoke("sign", "bid.tar.gz", "--key", "acme.key")
    assert "pass signature" in invoke(*check)


def test_another_run_under_a_copied_signature_is_unranked(run, tmp_path):
    other = finished(tmp_path / "other", [Bench("resnet50", 2000)])
    shutil.copy(run / "SHA256SUMS.sig", other)
    ranked = json.loads(invoke("compare", run, other, "--signers", "signers", "--json"))["runs"]
    assert [(each["rank"], each["signer"]) for each in ranked] == [(1, "acme"), (None, None)]
    assert "changed after it was signed" in ranked[1]["unranked"]


def test_a_rivals_run_sent_again_at_a_lower_price_does_not_win(tmp_path):
    shutil.copytree(finished(tmp_path / "acme", trial_noise=0.01), tmp_path / "stranger")
    with (tmp_path / "signers").open("a") as signers:
        signers.write(f"stranger {(tmp_path / 'stranger.key.pub').read_text()}")
    for name in ("acme", "stranger"):
        invoke("sign", name, "--key", f"{name}.key")
    said = invoke("compare", "acme", "stranger", "--signers", "signers", "--price", "2,1")
    assert "No winner" in said and "acme and stranger signed one and the same run" in said


def test_a_signature_covers_the_logs(run):
    (run / "resnet50/r1-s0-a1/output.log").write_text("All was well.")
    assert "fail signature" in invoke(
        "check", run, "--contract", "terms.yaml", "--signers", "signers", code=1
    )


def test_a_signature_does_not_make_false_figures_true(run):
    with pytest.raises(InputError, match="Nothing was signed"):
        invoke("sign", inflate(run), "--key", "acme.key")
    invoke("sign", seal(run), "--key", "acme.key")
    assert "fail audit" in invoke("check", run, "--contract", "terms.yaml", "--signers", "signers", code=1)


@pytest.mark.parametrize("limit", ['valid-before="20200101"', 'namespaces="orch-kit"'])
def test_an_expired_key_or_one_that_is_only_for_kits_is_refused(run, tmp_path, limit):
    (tmp_path / "signers").write_text(f"acme {limit} {(tmp_path / 'acme.key.pub').read_text()}")
    assert "does not allow" in invoke("verify", run, "--signers", "signers", code=1)


def test_a_bare_public_key_is_not_taken_for_a_list_of_signers(run):
    with pytest.raises(InputError, match="not a list of signers"):
        invoke("verify", run, "--signers", "acme.key.pub")


def test_a_kits_signature_is_checked_by_orch_or_by_ssh_keygen_alone(tmp_path):
    def make_kit(script):
        with writing(tmp_path / "a.kit", script, Progress()) as writer:
            writer.add("files/note", [b"text"])

    make_kit("exit 0")
    invoke("sign", "a.kit", "--key", "acme.key")
    assert "is whole, and is signed by acme" in invoke("verify", "a.kit", "--signers", "signers")
    command = [
        "ssh-keygen",
        "-Y",
        "verify",
        "-f",
        "signers",
        "-I",
        "acme",
        "-n",
        "orch-kit",
        "-s",
        "a.kit.sig",
    ]
    subprocess.run(command, input=(tmp_path / "a.kit").read_bytes(), check=True, capture_output=True)
    (tmp_path / "a.kit").unlink()
    make_kit("exit 1")
    assert "FAIL: do not run the kit" in invoke("verify", "a.kit", "--signers", "signers", code=1)
