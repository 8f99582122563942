"""Puts an autoscaler and its provider beside a head's GCS."""

from __future__ import annotations

import pkgutil
from random import Random

from tinyray._autoscaler.config import Config, parse_config
from tinyray._autoscaler.provider import NodeProvider
from tinyray._autoscaler.scaler import Autoscaler
from tinyray._gcs.gcs import Gcs
from tinyray._node.local_provider import LocalNodeProvider
from tinyray._wire.loop import Loop
from tinyray.exceptions import RaySystemError


def start_autoscaler(loop: Loop, gcs: Gcs, config_text: str) -> None:
    config = parse_config(config_text)
    autoscaler = Autoscaler(loop, gcs, Random(), config, _make_provider(config, gcs.gcs_address))

    async def run() -> None:
        await gcs.reconciled.wait()  # until then, nodes that are on their way back would look lost
        await autoscaler.run()

    loop.spawn(run)


def _make_provider(config: Config, address: str) -> NodeProvider:
    try:
        make = pkgutil.resolve_name(config.provider_class) if config.provider_class else LocalNodeProvider
        if not (isinstance(make, type) and issubclass(make, NodeProvider)):
            raise TypeError("it is not a subclass of tinyray.autoscaler.NodeProvider")
        return make(address, config.provider_options)
    except Exception as error:
        raise RaySystemError(f"provider.class, {config.provider_class}, cannot be used: {error!r}") from None
