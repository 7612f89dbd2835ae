"""Download and unpack the packages of a conda lock. This runs as a script, with py-rattler on its path.

Its arguments are the lock, the folder to fill, and the channel's name or URL.
"""

import asyncio
import sys
from pathlib import Path


async def fetch(lock: Path, folder: Path, channel: str) -> None:
    from rattler import Channel, Client
    from rattler.package_streaming import download_and_extract

    client, url = Client.default_client(), Channel(channel).base_url.rstrip("/")
    for line in lock.read_text().splitlines():
        if not line.startswith("#"):
            file, pinned = line.split()
            print(f"Fetching {file}", flush=True)
            found, _ = await download_and_extract(client, f"{url}/{file}", folder)
            if found.hex() != pinned:
                raise SystemExit(f"{file} has the SHA-256 {found.hex()}, and the lock has {pinned}.")


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]))
