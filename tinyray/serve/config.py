"""Classes that may stand for dicts of options."""

from tinyray.serve._options import AutoscalingConfig, ProxyLocation
from tinyray.serve._options import HttpOptions as HTTPOptions

__all__ = ["AutoscalingConfig", "HTTPOptions", "ProxyLocation"]
