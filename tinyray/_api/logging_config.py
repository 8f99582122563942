"""`LoggingConfig`."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence

from tinyray._model.log_options import RECORD_ATTRIBUTES, LogFormat


class LoggingConfig:
    """For `init`: the level and the format of the root logger, in the driver and in each of its workers.

    `additional_log_standard_attrs` names more attributes of a `logging.LogRecord` to show, such as `"name"`.
    """

    def __init__(
        self,
        encoding: str = "TEXT",
        log_level: int | str = "INFO",
        additional_log_standard_attrs: Sequence[str] | None = None,
        **more: object,
    ) -> None:
        self.encoding, self.log_level = encoding, log_level
        self.additional_log_standard_attrs = additional_log_standard_attrs or []
        self._format()
        if more:  # only a warning, since programs that pass them have to keep working
            warnings.warn(f"LoggingConfig ignores {', '.join(more)}", stacklevel=2)

    def _format(self) -> LogFormat:
        level, attributes = self.log_level, self.additional_log_standard_attrs
        if self.encoding not in ("TEXT", "JSON"):
            raise ValueError(f"Invalid encoding type: {self.encoding}. Choose TEXT or JSON")
        number = logging.getLevelNamesMapping().get(level.upper()) if isinstance(level, str) else level
        if not isinstance(number, int):
            raise ValueError(f'log_level must be a number or a name such as "INFO", not {level!r}')
        if isinstance(attributes, str):
            raise TypeError(f"additional_log_standard_attrs must be a list: write [{attributes!r}]")
        for name in attributes:
            if name not in RECORD_ATTRIBUTES:
                raise ValueError(
                    f"Unknown python logging standard attribute: {name}. "
                    f"Choose from: {', '.join(sorted(RECORD_ATTRIBUTES))}"
                )
        return LogFormat(self.encoding, number, tuple(attributes))


def log_format(config: object) -> LogFormat | None:
    if isinstance(config, dict):
        config = LoggingConfig(**config)
    if config is not None and not isinstance(config, LoggingConfig):
        raise TypeError(f"logging_config must be a LoggingConfig, not {config!r}")
    return config._format() if config else None
