"""Takes dashboard.png, of a cluster in some trouble. It needs Chromium, Pillow and the `test` extra."""

import io
import shutil
import time
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import tinyray


@tinyray.remote
def tokenize(seconds: float) -> bytes:
    time.sleep(seconds)
    return bytes(20 << 20)


@tinyray.remote
def parse(name: str) -> None:
    time.sleep(0.3)
    raise ValueError(f"{name} has no header")


@tinyray.remote
class Trainer:
    def step(self) -> None:
        time.sleep(0.4)

    def __ray_shutdown__(self) -> None:
        time.sleep(60)


def main() -> None:
    options = {"num_cpus": 2, "object_store_memory": 1 << 30, "include_dashboard": True, "dashboard_port": 0}
    with sync_playwright() as playwright, tinyray.init("local", **options) as session:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 600})
        first, second = Trainer.options(name="first").remote(), Trainer.options(name="second").remote()
        shards = [tokenize.remote(0.2 + number % 3 / 4) for number in range(8)]
        broken = parse.remote("shard-07.csv")
        tinyray.get([trainer.step.remote() for trainer in (first, second, first, first, second)])
        tinyray.kill(first, wait=True)
        tinyray.wait([*shards, broken], num_returns=len(shards) + 1)
        shards += [tokenize.remote(60) for _ in range(14)]
        tinyray.kill(second, force=False, timeout=30)
        page.goto(session.dashboard_url)
        page.locator("#waiting", has_text="12").wait_for()
        page.locator("#workers", has_text="%").wait_for()
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
        picture = picture.crop((0, 0, picture.width, page.locator("#functions").bounding_box()["y"]))
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(
        Path(__file__).with_name("dashboard.png"), optimize=True
    )


if __name__ == "__main__":
    main()
