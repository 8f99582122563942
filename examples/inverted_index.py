"""Indexes the words of a folder's text files in parallel, and shows which files use some words most.

Tasks read batches of files. Each hands its findings straight to the actors that own the index's shards,
and those answer the queries. A serial run then checks the whole index.
"""

import argparse
import os
import re
import sys
import sysconfig
import time
import zlib
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import tinyray

Postings = dict[int, int]  # a file's number -> how often the word is in it
Index = dict[str, Postings]

WORD = re.compile(r"\w+")
MAX_FILE_BYTES = 32_000_000
SHARDS = 2
BATCHES_PER_CPU = 8
FILES_SHOWN = 5


def find_files(folder: Path, suffix: str) -> list[str]:
    paths = []
    for parent, folders, names in os.walk(folder, onerror=lambda error: print(f"Skipped: {error}")):
        folders[:] = [n for n in folders if n[0] != "." and n not in ("site-packages", "__pycache__")]
        paths += [os.path.join(parent, name) for name in names if name.endswith(suffix)]
    return sorted(paths)


def read_text(path: str) -> str:
    """Raises OSError, with a short reason, for whatever is not readable text."""
    if not os.path.isfile(path):  # opening a named pipe would block
        raise OSError("not a regular file")
    if os.path.getsize(path) > MAX_FILE_BYTES:
        raise OSError(f"larger than {MAX_FILE_BYTES:,} bytes")
    data = Path(path).read_bytes()
    if b"\0" in data:
        raise OSError("binary")
    return data.decode(errors="replace")


def index_files(files: list[tuple[int, str]]) -> tuple[Index, Counter[str]]:
    """Returns the files' index, and how many were skipped for each reason."""
    index: Index = defaultdict(dict)
    skipped: Counter[str] = Counter()
    for number, path in files:
        try:
            words = WORD.findall(read_text(path).lower())
        except OSError as error:
            skipped[error.strerror or str(error)] += 1
            continue
        for word, count in Counter(words).items():
            index[word][number] = count
    return index, skipped


def shard_of(word: str) -> int:
    return zlib.crc32(word.encode(errors="replace")) % SHARDS  # hash() may differ between processes


@tinyray.remote
def index_batch(files: list[tuple[int, str]]) -> tuple[Any, ...]:
    """Returns the skipped files' counts, then one part of the index for each shard."""
    index, skipped = index_files(files)
    parts: list[Index] = [{} for _ in range(SHARDS)]
    for word, postings in index.items():
        parts[shard_of(word)][word] = postings
    return skipped, *parts


@tinyray.remote
class Shard:
    def __init__(self) -> None:
        self.index: Index = {}

    def merge(self, part: Index) -> None:
        for word, postings in part.items():
            if word in self.index:
                self.index[word].update(postings)
            else:
                self.index[word] = postings

    def size(self) -> int:
        return len(self.index)

    def look_up(self, word: str) -> Postings:
        return self.index.get(word, {})

    def contents(self) -> Index:
        return self.index


def build(files: list[tuple[int, str]], batches: int) -> tuple[list[Any], Counter[str]]:
    shards: list[Any] = [Shard.remote() for _ in range(SHARDS)]
    task: Any = index_batch.options(num_returns=1 + SHARDS)
    skips, merges = [], []
    for first in range(min(batches, len(files))):
        skipped, *parts = task.remote(files[first::batches])
        skips.append(skipped)
        # These are refs: each part goes from its task to its shard without being loaded here.
        merges += [shard.merge.remote(part) for shard, part in zip(shards, parts, strict=True)]
    tinyray.get(merges)
    return shards, sum(tinyray.get(skips), Counter())


def printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)


def show(word: str, postings: Postings, paths: list[str], folder: Path) -> None:
    print(f"\n{printable(word)}: {sum(postings.values()):,} times in {len(postings):,} files")
    for number in sorted(postings, key=lambda number: (-postings[number], number))[:FILES_SHOWN]:
        print(f"{postings[number]:8,}  {printable(os.path.relpath(paths[number], folder))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: the standard library's source")
    parser.add_argument("--find", nargs="+", default=["deadlock", "sigkill", "pickle"], metavar="WORD")
    parser.add_argument("--cpus", type=int, help="default: all")
    options = parser.parse_args()
    if options.cpus is not None and options.cpus < 1:
        parser.error("--cpus must be at least 1")
    for word in options.find:
        if not WORD.fullmatch(word):
            parser.error(f"{word!r} is not one word: use only letters, digits and underscores")
    folder = (options.folder or Path(sysconfig.get_path("stdlib"))).absolute()
    try:
        os.scandir(folder).close()
    except OSError as error:
        parser.error(f"cannot read the folder {folder}: {error.strerror}")
    if not (paths := find_files(folder, "" if options.folder else ".py")):
        parser.error(f"there are no files in {folder}")
    files = list(enumerate(paths))

    start = time.perf_counter()
    with tinyray.init(num_cpus=options.cpus):
        cpus = int(tinyray.cluster_resources()["CPU"])
        print(f"Started with {cpus} CPUs in {time.perf_counter() - start:.2f} s.")

        start = time.perf_counter()
        shards, skipped = build(files, cpus * BATCHES_PER_CPU)
        words = sum(tinyray.get([shard.size.remote() for shard in shards]))
        print(
            f"Indexed {words:,} different words from {len(files) - skipped.total():,} files"
            f" of {printable(str(folder))} in {time.perf_counter() - start:.2f} s."
        )
        for reason, count in sorted(skipped.items()):
            print(f"Skipped {count:,}: {reason}")
        for word in map(str.lower, options.find):
            show(word, tinyray.get(shards[shard_of(word)].look_up.remote(word)), paths, folder)

        start = time.perf_counter()
        expected, _ = index_files(files)
        serial_s = time.perf_counter() - start
        parts = tinyray.get([shard.contents.remote() for shard in shards])
        if {word: postings for part in parts for word, postings in part.items()} != expected:
            sys.exit("A serial run built a different index. Did the files change meanwhile?")
        del parts, expected  # freeing them is part of the check's time
        check_s = time.perf_counter() - start
        print(f"\nA serial run built the same index in {serial_s:.2f} s (the check took {check_s:.2f} s).")


if __name__ == "__main__":
    main()
