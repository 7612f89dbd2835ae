"""Put the packed libraries ahead of this Python's own, and run the steps. This file needs only the standard library."""

from __future__ import annotations

import os
import re
import shutil
import sys
import time
import zipfile
from pathlib import Path

from scripts.shakedown import ROOT, WHEELS, WORK


def unpack(wheels: list[Path], site: Path) -> None:
    """Unpack the wheels into a folder, unless it holds just these already. No pip is needed."""
    listing, names = site / "wheels.txt", "\n".join(wheel.name for wheel in wheels)
    if listing.is_file() and listing.read_text() == names:
        return
    shutil.rmtree(site, ignore_errors=True)
    site.mkdir(parents=True)
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                member.filename = re.sub(r"^[^/]+\.data/(pure|plat)lib/(?=.)", "", member.filename)
                archive.extract(member, site)
    listing.write_text(names)


def main() -> int:
    started, site = time.monotonic(), WORK / "site"
    unpack(sorted(WHEELS.glob("*.whl")), site)
    folders = [str(ROOT), str(site)]
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    try:
        from scripts.shakedown import run
    except ImportError as error:
        sys.exit(f"{error}. List this Python's packages again, and pack with that list.")
    return run.main(sys.argv[1:], started)


if __name__ == "__main__":
    sys.exit(main())
