"""Sends the arrays of numpy, Arrow and torch at the cost of their own elements, and aligns them.

A library is imported here only to handle one of its own objects.
"""

from __future__ import annotations

import ctypes
import os
import sys
import warnings
from collections.abc import Callable
from pickle import PickleBuffer
from typing import Any

_ALIGNMENT = 64
_SLACK_BYTES = 1024  # of padding and bitmaps, which a copy of an Arrow array would not save


def aligned_copy(buffer: Any) -> memoryview:
    """It is writable."""
    size = len(buffer)
    memory = bytearray(size + _ALIGNMENT)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % _ALIGNMENT
    copy = memoryview(memory)[start : start + size]
    copy[:] = buffer
    return copy


def aligned(buffer: bytes | memoryview) -> bytes | memoryview:
    """The store aligns its own blocks. What came in a message is copied."""
    if isinstance(buffer.obj if isinstance(buffer, memoryview) else buffer, bytes | bytearray):
        return aligned_copy(buffer).toreadonly()
    return buffer


def _reduce_numpy(array: Any) -> Any:
    """Numpy hands out no buffer for a strided array, or one of dates. They arrive as writable copies."""
    if type(array) is not sys.modules["numpy"].ndarray or array.dtype.hasobject or not array.nbytes:
        return NotImplemented
    reduced = array.__reduce_ex__(5)
    if len(reduced) < 3 or type(reduced[2][-1]) is not bytes:
        return reduced
    _, shape, dtype, is_fortran, data = reduced[2]
    return _load_numpy, (PickleBuffer(data), shape, dtype, "F" if is_fortran else "C")


def _load_numpy(data: Any, shape: tuple[int, ...], dtype: Any, order: Any) -> Any:
    import numpy

    return numpy.ndarray(shape, dtype, aligned_copy(data), order=order)


def _reduce_arrow(array: Any) -> Any:
    """Tables, batches and chunked arrays are pickled as their arrays, so this serves them all."""
    arrow = sys.modules["pyarrow"]
    if not isinstance(array, arrow.Array):
        return NotImplemented
    try:
        if (
            plain := {"string_view": "large_string", "binary_view": "large_binary"}.get(str(array.type))
        ) is not None:
            # Its rows point anywhere into shared buffers, which a concatenation would keep.
            compact = array.cast(plain).cast(array.type)
        elif array.get_total_buffer_size() > array.nbytes + _SLACK_BYTES:
            compact = arrow.concat_arrays([array])
        else:
            return NotImplemented
    except arrow.ArrowException:  # a type that Arrow cannot measure or copy
        return NotImplemented
    return compact.__reduce__()


def _reduce_torch(tensor: Any) -> Any:
    """Parameters, sparse tensors and modules are pickled as their plain tensors, so this serves them all."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.layout is not torch.strided:
        return NotImplemented
    if tensor.is_quantized or tensor.is_nested or any(getattr(tensor, "names", ())):
        return NotImplemented
    dense = tensor.detach().resolve_conj().resolve_neg()
    if _span(dense) > dense.numel():  # it has gaps
        dense = dense.clone()
    layout = dense.dtype, tuple(dense.shape), dense.stride(), tensor.requires_grad
    return (
        _load_torch,
        (PickleBuffer(_memory_of(dense)), *layout),
        vars(tensor) or None,
        None,
        None,
        _set_vars,
    )


def _span(tensor: Any) -> int:
    """How many elements lie from its first to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0


def _memory_of(tensor: Any) -> memoryview:
    # Not by `numpy()`, which lacks some dtypes and leaves the tensor unable to be resized.
    if not (size := _span(tensor) * tensor.element_size()):
        return memoryview(bytearray())
    memory = (ctypes.c_char * size).from_address(tensor.data_ptr())
    vars(memory)["owner"] = tensor
    return memoryview(memory).cast("B")


def _load_torch(data: Any, dtype: Any, shape: Any, stride: Any, requires_grad: bool) -> Any:
    import torch

    if len(data) and os.environ.get("RAY_ENABLE_ZERO_COPY_TORCH_TENSORS", "").lower() in ("1", "true"):
        with warnings.catch_warnings(action="ignore"):  # that torch has no read-only tensors
            tensor = torch.frombuffer(data, dtype=dtype).as_strided(shape, stride).detach()
    else:
        tensor = torch.empty_strided(shape, stride, dtype=dtype, device="cpu")
        _memory_of(tensor)[:] = data
    return tensor.requires_grad_(requires_grad)


def _set_vars(tensor: Any, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


# By the module of a value's class. Each returns what `__reduce__` would, or NotImplemented.
REDUCERS: dict[str, Callable[[Any], Any]] = {
    "numpy": _reduce_numpy,
    "pyarrow.lib": _reduce_arrow,
    "torch": _reduce_torch,
}
