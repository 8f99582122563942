"""Embeds a few thousand texts on a pool of actors, and searches them by meaning.

The texts are the first paragraphs of the standard library's docstrings. Each actor loads the model once.
It needs `pip install sentence-transformers`, and downloads the model (90 MB) on its first run.
"""

import argparse
import ast
import sys
import sysconfig
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tinyray

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 64
CHECKED_EVERY = 50


@tinyray.remote(num_cpus=1)
class Embedder:
    def __init__(self, model: str) -> None:
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer(model, device="cpu")

    def embed(self, texts: list[str]) -> Any:
        return self.model.encode(texts, normalize_embeddings=True)


def docstrings() -> Iterator[tuple[str, str]]:
    """Yields the name and the first paragraph of each documented function and class."""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and (text := ast.get_docstring(node)):
                yield f"{path.stem}.{node.name}", " ".join(text.partition("\n\n")[0].split())


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="delete a folder and everything in it")
    parser.add_argument("--texts", type=int, default=3000, help="at most; default: %(default)s")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--cpus", type=int, help="one actor for each; default: all")
    options = parser.parse_args()
    if options.texts < 1 or (options.cpus is not None and options.cpus < 1):
        parser.error("--texts and --cpus must be at least 1")
    if find_spec("sentence_transformers") is None:
        return "This example needs: pip install sentence-transformers"
    import numpy as np

    with tinyray.init(num_cpus=options.cpus):
        start = time.perf_counter()
        cpus = int(tinyray.cluster_resources()["CPU"])
        embedders: list[Any] = [Embedder.remote(options.model) for _ in range(cpus)]
        names, texts = zip(*list(docstrings())[-options.texts :], strict=True)  # while the model loads
        batches = [list(texts[at : at + BATCH_SIZE]) for at in range(0, len(texts), BATCH_SIZE)]
        pool = tinyray.util.ActorPool(embedders)
        vectors = np.concatenate(list(pool.map(lambda actor, batch: actor.embed.remote(batch), batches)))
        seconds = time.perf_counter() - start

        query, again = tinyray.get(
            [
                embedders[0].embed.remote([options.query]),
                embedders[-1].embed.remote(list(texts[::CHECKED_EVERY])),
            ]
        )

    print(f"Embedded {len(vectors):,} texts on {cpus} actors in {seconds:.2f} s.")
    if len(vectors) != len(texts) or not np.allclose(vectors[::CHECKED_EVERY], again, atol=1e-4):
        return "The vectors do not belong to their texts."
    print(f"A sample of {len(again)}, embedded again in one call, gave the same vectors.")
    print(f"\nClosest to {options.query!r}:")
    scores = vectors @ query[0]
    for index in np.argsort(-scores)[:3]:
        print(f"{scores[index]:5.2f}  {names[index]}: {texts[index]}")
    return None


if __name__ == "__main__":
    sys.exit(main())
