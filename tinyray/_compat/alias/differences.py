"""The record of all that tinyray's own classes do differently under the alias."""

from tinyray._compat.alias import errors, metadata, options, refs
from tinyray._differences import Differences

FROM_RAY = Differences(
    attributes=errors.ATTRIBUTES | metadata.ATTRIBUTES | refs.ATTRIBUTES,
    options=options.CHECKS,
    checks_streaming_early=True,
    options_on_code=options.on_code,
    error_heading=errors.heading,
    take_error_keywords=errors.take_keywords,
    ref_from_id=refs.from_id,
    id_given_out=refs.remember,
)
