"""Streams the tokens of a small language model from behind FastAPI, and batches the requests that overlap.

    pip install '.[serve]' torch 'transformers>=5.27'
    python examples/serve_tokens.py "The tide came in" "Once upon a time"

Or leave it serving:

    tinyray serve run serve_tokens:app --app-dir examples
    curl --no-buffer 'http://127.0.0.1:8000/generate?prompt=The+tide+came+in&max_tokens=40'

The first run downloads distilbert/distilgpt2 from Hugging Face, about 350 MB.
"""

import argparse
import asyncio
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query
from fastapi.responses import StreamingResponse

import tinyray
from tinyray import serve

MODEL = "distilbert/distilgpt2"
MOST_NEW_TOKENS = 256
MOST_PROMPT_TOKENS = 512  # together they stay within the model's 1,024 positions

api = FastAPI(title="Tokens")


@serve.deployment(max_ongoing_requests=32)
class Model:
    def __init__(self, name: str) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.eos_token
        self.model = AutoModelForCausalLM.from_pretrained(name).eval()
        self.batch_sizes: list[int] = []

    async def encode(self, prompt: str) -> list[int]:
        return list(self.tokenizer.encode(prompt))

    async def latest_batch_sizes(self) -> list[int]:
        return self.batch_sizes

    @serve.batch(max_batch_size=8, batch_wait_timeout_s=0.05)
    async def generate(self, prompts: list[list[int]], limits: list[int]) -> AsyncIterator[list[Any]]:
        """Each caller passes one prompt and one limit, and gets its own text piece by piece."""
        self.batch_sizes = [*self.batch_sizes[-9:], len(prompts)]
        steps = self._steps(prompts)
        made: list[list[int]] = [[] for _ in prompts]
        sent = [""] * len(prompts)
        while True:  # Serve stops asking once every stream has ended
            pieces: list[Any] = []
            for row, token in enumerate(await asyncio.to_thread(next, steps)):  # the loop stays free
                made[row].append(token)
                if token == self.tokenizer.eos_token_id or len(made[row]) > limits[row]:
                    pieces.append(StopIteration)
                else:  # a letter may span several tokens, and waits for the last of them
                    text = self.tokenizer.decode(made[row]).rstrip("\N{REPLACEMENT CHARACTER}")
                    pieces.append(text[len(sent[row]) :])
                    sent[row] = text
            yield pieces

    def _steps(self, prompts: list[list[int]]) -> Iterator[list[int]]:
        """The likeliest next token of each prompt, again and again."""
        import torch

        padded = self.tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
        tokens, mask, cache = padded["input_ids"], padded["attention_mask"], None
        while True:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            with torch.inference_mode():
                output = self.model(tokens, attention_mask=mask, position_ids=positions, cache=cache)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.cache
            mask = torch.cat([mask, torch.ones_like(tokens)], 1)
            yield tokens[:, 0].tolist()


@serve.deployment(max_ongoing_requests=32)
@serve.ingress(api)
class Front:
    def __init__(self, model: serve.DeploymentHandle[Any]) -> None:
        self.model = model

    @api.get("/generate")
    async def generate(
        self,
        prompt: Annotated[str, Query(min_length=1)],
        max_tokens: Annotated[int, Query(ge=1, le=MOST_NEW_TOKENS)] = 30,
    ) -> StreamingResponse:
        tokens = await self.model.encode.remote(prompt)
        if len(tokens) > MOST_PROMPT_TOKENS:  # refused here, it cannot spoil a batch
            raise HTTPException(
                422, f"the prompt has {len(tokens)} tokens, and may have {MOST_PROMPT_TOKENS}"
            )
        pieces = self.model.options(stream=True).generate.remote(tokens, max_tokens)
        return StreamingResponse(pieces, media_type="text/plain")


app = Front.bind(Model.bind(MODEL))


def ask(port: int, prompt: str, max_tokens: int) -> str:
    query = urllib.parse.urlencode({"prompt": prompt, "max_tokens": max_tokens})
    began = time.monotonic()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://127.0.0.1:{port}/generate?{query}", timeout=300) as response:
            text = response.read(1)
            first = time.monotonic() - began
            text += response.read()
    except urllib.error.HTTPError as error:
        return f"{prompt[:40]!r} was refused: {error.read().decode()}"
    last = time.monotonic() - began
    return f"{prompt + text.decode()!r}\n  first token after {first:.2f} s, last after {last:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "prompts", nargs="*", default=["The tide came in", "Once upon a time", "A good program"]
    )
    parser.add_argument("--max-tokens", type=int, default=30)
    options = parser.parse_args()
    with tinyray.init(), ThreadPoolExecutor(len(options.prompts)) as clients:
        serve.start(http_options={"port": 0}, logging_config={"enable_access_log": False})
        serve.run(app)
        (proxy,) = serve.status().proxies.values()
        assert proxy.port
        for answer in clients.map(
            lambda prompt: ask(proxy.port, prompt, options.max_tokens), options.prompts
        ):
            print(answer)
        sizes = serve.get_deployment_handle("Model", "default").latest_batch_sizes.remote().result()
        print(f"Batches of {sizes}")
        serve.shutdown()


if __name__ == "__main__":
    main()
