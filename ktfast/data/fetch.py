"""Downloads the benchmarks' folds from pinned public sources into a cache."""

import json
import os
from pathlib import Path

from ktfast.errors import KtfastError

BENCHMARKS = json.loads(Path(__file__).with_name("benchmarks.json").read_text("utf-8"))


def _paths(name: str) -> list[Path]:
    if name not in BENCHMARKS:
        raise KtfastError(
            f"there is no benchmark {name!r} to fetch; there are {', '.join(BENCHMARKS)}"
        )
    folder = os.environ.get("KTFAST_CACHE")
    if not folder:
        import pooch  # slow to import, and needed for nothing else

        folder = pooch.os_cache("ktfast")
    return [Path(folder, name, f"fold{fold}.csv") for fold in range(1, 6)]


def fetch(name: str) -> list[Path]:
    """Downloads the folds that are missing or fail their checksum."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    paths = _paths(name)
    for fold, (path, digest) in enumerate(zip(paths, BENCHMARKS[name]["sha256"], strict=True), 1):
        url = BENCHMARKS[name]["url"].format(fold)
        try:
            pooch.retrieve(url, f"sha256:{digest}", path.name, path.parent, progressbar=True)
        except (OSError, ValueError) as error:
            raise KtfastError(f"cannot fetch {url}: {error}") from error
    return paths


def cached(name: str) -> list[Path]:
    paths = _paths(name)
    if not all(path.exists() for path in paths):
        raise KtfastError(f"{name} has not been downloaded; run `ktfast fetch {name}` first")
    return paths
