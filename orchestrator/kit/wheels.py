"""Gather the wheels that install orch from a kit: its own, and its libraries' for another CPU and Python.

orch's own wheel is made from the files in use, so a checkout and an installation both do.
"""

from __future__ import annotations

import base64
import csv
import importlib.metadata
import io
import os
import re
import shutil
import tomllib
import zipfile
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from hashlib import sha256
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import requests

from orchestrator.builder import network
from orchestrator.builder.cache import BuildCache
from orchestrator.builder.log import BuildLog
from orchestrator.builder.packages.locks import canonical
from orchestrator.builder.packages.uv import NETWORK_REMEDY, uv_pip
from orchestrator.errors import BuildError, NotReadyError
from orchestrator.files import CHUNK_BYTES, file_sha256, source_files, value_sha256
from orchestrator.paths import PACKAGE, shipped

CPUS = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
OLDEST_SYSTEM = "manylinux_2_28"
"""The oldest kind of Linux that the wheels must run on: RHEL 8, Debian 10 and Ubuntu 20.04."""
TIMEOUT_SECONDS = (30, 180)
_LOCK = "pylock.toml"
_INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
DISTRIBUTION = "orch-bench"
_WHEEL = "Wheel-Version: 1.0\nGenerator: orch\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def fetch_wheels(
    pythons: Sequence[str], platform: str, scratch: Path, cache: BuildCache, log: BuildLog
) -> list[Path]:
    """Fetch orch's libraries into the cache, and return each wheel once, however many of these Pythons it serves."""
    installed = {each.name or "": each.version for each in importlib.metadata.distributions()}
    wheels: dict[str, dict[str, Any]] = {}
    with log.step(f"fetching orch's libraries for Python {', '.join(pythons)} on {platform}"):
        for python in pythons:
            packages = resolve(requirements(), installed, python, platform, scratch, cache, log)
            wheels |= {_file_name(each["wheels"][0]): each for each in packages}
        return [fetch(package, scratch, cache, log) for package in wheels.values()]


def resolve(
    wanted: Sequence[str],
    preferred: Mapping[str, str],
    python: str,
    platform: str,
    scratch: Path,
    cache: BuildCache,
    log: BuildLog,
    without: Collection[str] = (),
) -> list[dict[str, Any]]:
    """Return the packages of a pylock.toml, which lists only the wheels that fit this Python and platform.

    A package keeps its `preferred` version if that will do. Those in `without` are left out, with their needs.
    """
    lock = scratch / _LOCK
    lock.write_text(_as_lock(preferred))
    (scratch / "orch.in").write_text("\n".join(wanted))
    (scratch / "without.in").write_text("\n".join(without))
    arguments = ["compile", "orch.in", "--output-file", lock.name, "--quiet", "--only-binary", ":all:"]
    arguments += ["--python-version", python, "--python-platform", f"{CPUS[platform]}-{OLDEST_SYSTEM}"]
    arguments += ["--excludes", "without.in"] if without else []
    if not uv_pip(arguments, cache.base, log, cwd=scratch):
        raise log.failure(f"orch's libraries could not be resolved for Python {python}.", NETWORK_REMEDY)
    return tomllib.loads(lock.read_text()).get("packages", [])


def fetch(package: dict[str, Any], scratch: Path, cache: BuildCache, log: BuildLog) -> Path:
    """Return the wheel of a resolved package, from the cache or else its index."""
    wheel = package["wheels"][0]
    path = cache.base.cache / "wheels" / _file_name(wheel)
    return cache.ensure_path(path, partial(_download, wheel, scratch, log))


def _as_lock(versions: Mapping[str, str]) -> str:
    """Return versions as an earlier lock, which uv departs from only where it must."""
    named = {canonical(name): version for name, version in versions.items()}
    packages = (
        f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
        for name, version in named.items()
        if re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)* \d+(\.\d+)*(\.post\d+)?", f"{name} {version}")
    )
    return "".join(['lock-version = "1.0"\ncreated-by = "orch"\n', *packages])


def _file_name(wheel: dict[str, Any]) -> str:
    return unquote(wheel.get("path") or urlsplit(wheel["url"]).path).rpartition("/")[2]


def _download(wheel: dict[str, Any], scratch: Path, log: BuildLog, path: Path) -> None:
    log.show(path.name)
    url = wheel.get("url", "")
    if not url.startswith(("http:", "https:")):  # from a folder of wheels
        shutil.copyfile(scratch / (wheel.get("path") or url2pathname(urlsplit(url).path)), path)
        return
    get = partial(network.session().get, stream=True, timeout=TIMEOUT_SECONDS)
    try:
        with get(url, auth=_login(url)) as response, path.open("wb") as file:
            response.raise_for_status()
            file.writelines(response.iter_content(CHUNK_BYTES))
    except requests.RequestException as error:
        raise BuildError(
            f"{path.name} could not be fetched: {network.explain(error)}.", NETWORK_REMEDY
        ) from None
    if wheel.get("hashes", {}).get("sha256") not in (None, file_sha256(path)):
        raise BuildError(f"{path.name} doesn't match the index's checksum, and was discarded.", "Try again.")


def _login(url: str) -> tuple[str, str] | None:
    """Return the login of the index at this address, and of no other. uv leaves it out of the addresses it writes."""
    settings, server = {**network.uv_settings(), **os.environ}, attrgetter("scheme", "hostname", "port")
    named = " ".join(settings.get(name, "") for name in _INDEX_VARIABLES)
    for index in map(urlsplit, re.findall(r"https?://\S+", named)):
        if index.username and server(index) == server(urlsplit(url)):
            return unquote(index.username), unquote(index.password or "")
    return None


def own_sha256() -> str:
    """Return the hash of this orch's files. Two orchs with the same hash plan, build and judge alike."""
    return value_sha256({name: file_sha256(path) for name, path in _files().items()})


def requirements() -> list[str]:
    """Return the libraries that orch needs, without its extras."""
    return [line for line in _distribution().requires or () if "extra ==" not in line]


def write_wheel(folder: Path) -> Path:
    """Write the running orch as a wheel in a folder, and return its path."""
    distribution = _distribution()
    stem = f"{DISTRIBUTION.replace('-', '_')}-{distribution.version}"
    about = {
        name: distribution.read_text(name) for name in ("METADATA", "entry_points.txt", "licenses/LICENSE")
    }
    path, record = folder / f"{stem}-py3-none-any.whl", io.StringIO()
    with zipfile.ZipFile(path, "w") as wheel:

        def add(name: str, content: bytes, executable: bool = False) -> None:
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if executable else 0o100644) << 16
            wheel.writestr(member, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(sha256(content).digest()).decode().rstrip("=")
            csv.writer(record).writerow([name, f"sha256={digest}", len(content)])

        for name, file in _files().items():
            add(name, file.read_bytes(), executable=bool(file.stat().st_mode & 0o100))
        for name, text in {**about, "WHEEL": _WHEEL}.items():
            if text is not None:
                add(f"{stem}.dist-info/{name}", text.encode())
        add(f"{stem}.dist-info/RECORD", f"{record.getvalue()}{stem}.dist-info/RECORD,,\r\n".encode())
    return path


def _files() -> dict[str, Path]:
    """Return orch's own files, by their names in a wheel."""
    data = (shipped("images"), shipped("workloads"), shipped("configs"))
    roots = {PACKAGE: Path(PACKAGE.name)} | {root: Path(PACKAGE.name, root.name) for root in data}
    return {
        (place / path.relative_to(root)).as_posix(): path
        for root, place in roots.items()
        for path in source_files(root)
    }


def _distribution() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution(DISTRIBUTION)
    except importlib.metadata.PackageNotFoundError:
        raise NotReadyError(
            "This orch is not installed, so the libraries that it needs are unknown.",
            "Run `pip install --editable .` in its checkout.",
        ) from None
