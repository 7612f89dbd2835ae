"""Sign kits and runs with ssh keys, and check those signatures offline, through `ssh-keygen -Y`."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orchestrator import safe_read
from orchestrator.errors import InputError, NotReadyError
from orchestrator.programs import captured
from orchestrator.results.checksums import CHECKSUMS, MAX_LIST_BYTES
from orchestrator.schema.text_file import read_text

SUFFIX = ".sig"
SIGNATURE = CHECKSUMS + SUFFIX
CAVEAT = "A signature shows who sent the figures, not that they are true."
Namespace = Literal["orch-kit", "orch-run"]
"""Signatures are made for one of these, so that a kit's can't pass for a run's, or for a git commit's."""
_MAX_SIGNATURE_BYTES = 64 << 10


@dataclass(frozen=True)
class Signed:
    """The result of checking a signature: who made it, or why it is not accepted."""

    signer: str | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Signers:
    """A list of trusted public keys, in the ALLOWED SIGNERS format of ssh-keygen."""

    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> Signers:
        """Read the list, and refuse one that holds no signer."""
        text = read_text(path)
        entries = [line.split() for line in text.splitlines() if line.strip() and line.lstrip()[0] != "#"]
        if not entries or any(len(entry) < 3 or entry[1].startswith("AAAA") for entry in entries):
            raise InputError(
                f"{path} is not a list of signers.",
                "Write a name and then a public key on each line: `acme ssh-ed25519 AAAA...`.",
            )
        return cls(path, text + "\n")

    def check_kit(self, kit: Path) -> Signed:
        """Check the signature that lies beside a kit."""
        return self._check(kit, beside(kit), "orch-kit")

    def check_run(self, folder: Path, signature: Path) -> Signed:
        """Check a signature of a run's SHA256SUMS. The caller checks the files against that list."""
        with tempfile.TemporaryDirectory() as scratch:
            return self._check(_checksums_copy(folder, Path(scratch)), signature, "orch-run")

    def _check(self, message: Path, signature: Path, namespace: Namespace) -> Signed:
        if (content := safe_read.read_bytes(signature, _MAX_SIGNATURE_BYTES)) is None:
            return Signed(problem="It is not signed. Ask its sender to run `orch sign`.")
        with tempfile.TemporaryDirectory() as scratch:
            allowed, copy = Path(scratch, "signers"), Path(scratch, "signature")
            allowed.write_text(self.text, encoding="utf-8")
            copy.write_bytes(content.replace(b"\r\n", b"\n"))
            files = ("-f", str(allowed), "-s", str(copy))
            if _ssh_keygen(message, "check-novalidate", "-n", namespace, "-s", str(copy)).returncode:
                return Signed(problem="Its signature does not match: it was changed after it was signed.")
            for name in _ssh_keygen(copy, "find-principals", *files).stdout.splitlines():
                if _ssh_keygen(message, "verify", "-n", namespace, "-I", name, *files).returncode == 0:
                    return Signed(signer=safe_read.text(name, 200))
        return Signed(problem=f"It is signed with a key that {self.path} does not allow, or no longer does.")


def beside(file: Path) -> Path:
    """Return where the signature of a kit or of an archive is kept."""
    return file.with_name(file.name + SUFFIX)


def signature_of_run(given: Path, folder: Path) -> Path:
    """Return a run's signature file: the one beside the archive `given`, or else the one in its folder."""
    return beside(given) if given.is_file() and beside(given).exists() else folder / SIGNATURE


def sign_kit(kit: Path, key: Path) -> str:
    """Return a signature of a kit's whole file."""
    return _sign(kit, key, "orch-kit")


def sign_run(folder: Path, key: Path) -> str:
    """Return a signature of a run's SHA256SUMS, which holds however the run is packed."""
    with tempfile.TemporaryDirectory() as scratch:
        return _sign(_checksums_copy(folder, Path(scratch)), key, "orch-run")


def _sign(message: Path, key: Path, namespace: Namespace) -> str:
    done = _ssh_keygen(message, "sign", "-n", namespace, "-f", str(key))
    if done.returncode:
        raise InputError(
            f"ssh-keygen could not sign with {key}: {' '.join(done.stderr.split())}",
            "Give a private key, or the public half of one that ssh-agent holds.",
        )
    return done.stdout


def _checksums_copy(folder: Path, scratch: Path) -> Path:
    """Copy SHA256SUMS with Unix line endings, so that a signature survives a trip through Windows."""
    content = safe_read.read_bytes(folder / CHECKSUMS, MAX_LIST_BYTES) or b""
    (scratch / CHECKSUMS).write_bytes(content.replace(b"\r\n", b"\n"))
    return scratch / CHECKSUMS


def _ssh_keygen(message: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run `ssh-keygen -Y` on standard input. Given a file's name, it would keep a stale signature."""
    if (program := shutil.which("ssh-keygen")) is None:
        raise NotReadyError(
            "Signatures need ssh-keygen, which is not installed.", "Install OpenSSH 8.2 or later."
        )
    with message.open("rb") as file:
        return captured([program, "-Y", *arguments], stdin=file)
