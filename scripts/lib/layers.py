"""Checks the library's folders against the architecture. scripts/check-layers runs it."""

import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

MOST_FILES_IN_A_FOLDER = 30
MOST_FILES_THAT_KNOW = 5

# The folder of each feature, and the words that give away knowledge of it.
FEATURES = {
    "budget": re.compile(r"(?<![a-z])dry(?![a-z])", re.IGNORECASE),
    "capture": re.compile(r"captur", re.IGNORECASE),
}


def folder_order() -> list[str]:
    """The build enters the library's folders in the order in which they may use each other."""
    build = Path("meson.build").read_text()
    return re.findall(r"^subdir\('(\w+)'\)", build[: build.index("libneap =")], re.MULTILINE)


def sources_of(folder: str) -> list[Path]:
    suffixes = {".c", ".h", ".cpp", ".cu", ".cuh"}
    return sorted(path for path in Path(folder).rglob("*") if path.suffix in suffixes)


def wrong_includes(order: list[str]) -> Iterator[str]:
    for rank, folder in enumerate([*order, "cli"]):
        forbidden = order[1:] if folder == "cli" else [*order[rank + 1 :], "cli"]
        for source in sources_of(folder):
            for header in re.findall(r'^#include ["<](.*)[">]', source.read_text(), re.MULTILINE):
                if header.split("/")[0] in [*forbidden, "tests", ".."]:
                    yield f"{source} includes {header}"


def symbols_of(path: Path, kind: str) -> list[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", kind, str(path)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()


def objects_of(build: Path, order: list[str]) -> dict[Path, Path]:
    """The source of each object that the library is linked from."""
    objects = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = (build / entry["file"]).resolve()
        is_in_library = entry["output"].startswith(("libneap.so", "backends/", "selftest/"))
        if is_in_library and source.relative_to(Path.cwd()).parts[0] in order:
            objects[build / entry["output"]] = source.relative_to(Path.cwd())
    return objects


def wrong_calls(build: Path, order: list[str]) -> Iterator[str]:
    """A public header declares functions of every folder, so includes do not show these."""
    objects = objects_of(build, order)
    if not objects:
        yield f"{build} has no objects of the library"
    homes = {
        symbol: source
        for path, source in objects.items()
        for symbol in symbols_of(path, "--defined-only")
    }
    for path, source in objects.items():
        for symbol in symbols_of(path, "--undefined-only"):
            home = homes.get(symbol, source)
            if order.index(home.parts[0]) > order.index(source.parts[0]):
                yield f"{source} uses {symbol} from {home}"


def crowded_folders(folders: list[str]) -> Iterator[str]:
    counts = Counter(source.parent for folder in folders for source in sources_of(folder))
    for folder, count in counts.items():
        if count > MOST_FILES_IN_A_FOLDER:
            yield f"{folder} has {count} files, and the limit is {MOST_FILES_IN_A_FOLDER}"


def scattered_features(folders: list[str]) -> Iterator[str]:
    for home, words in FEATURES.items():
        knowing = [
            str(source)
            for folder in folders
            if folder not in FEATURES
            for source in sources_of(folder)
            if words.search(source.read_text())
        ]
        if len(knowing) > MOST_FILES_THAT_KNOW:
            yield f"{len(knowing)} files know of {home}/: {', '.join(knowing)}"


def main() -> int:
    order = folder_order()
    private = order[1:]  # the first holds the public headers
    faults = [
        *wrong_includes(order),
        *wrong_calls(Path(sys.argv[1]), order),
        *crowded_folders([*private, "cli"]),
        *scattered_features(private),
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
