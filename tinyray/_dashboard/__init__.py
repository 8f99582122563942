"""Live pages and Prometheus metrics, on loopback."""

from __future__ import annotations

from contextlib import AbstractContextManager


def open_dashboard(address: str, port: int | None) -> AbstractContextManager[str]:
    """Serve for as long as the block lasts, which is given the page's URL."""
    try:
        from tinyray._dashboard.server import serving
    except ModuleNotFoundError as error:
        raise ImportError(
            f"the dashboard needs {error.name}: in the checkout, pip install '.[dashboard]'"
        ) from None
    return serving(address, port)
