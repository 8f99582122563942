"""Arrays cost their own elements, and arrive aligned."""

import numpy as np
import pyarrow as pa
import pytest

import tinyray
from tests.support import LARGE, echo, fetch, run
from tinyray._objects.serialization import dump

pytestmark = pytest.mark.usefixtures("session")

ROWS = 50_000


def cost(value):
    pickled = dump(value)
    return len(pickled) if isinstance(pickled, bytes) else sum(pickled.sizes)


def test_every_array_is_aligned():
    arrays = [np.arange(size, dtype="u1") for size in (1, 3, 600, 5000)]
    arrays += [np.arange(600).reshape(20, 30)[::2, 1::3], np.arange(90).astype("datetime64[s]")]
    arrays.append(np.asfortranarray(np.arange(90).astype("timedelta64[s]").reshape(9, 10)))
    for sent in (arrays, [np.ones(LARGE), *arrays]):
        for copy, array in zip(fetch(echo.remote(sent)), sent, strict=True):
            assert copy.ctypes.data % 64 == 0
            assert copy.dtype == array.dtype and np.array_equal(copy, array)
        assert not any(fetch(run.remote(lambda arrays: [a.ctypes.data % 64 for a in arrays], sent)))


@pytest.mark.portable
def test_a_strided_array_arrives_writable():
    assert fetch(tinyray.put(np.arange(10)[::2])).flags.writeable


def arrow_table():
    numbers = pa.array(np.arange(ROWS), mask=np.arange(ROWS) % 7 == 0)
    words = pa.array([f"a word of some length {number}" for number in range(ROWS)])
    offsets = pa.array(np.arange(ROWS + 1, dtype="int32"))
    kinds = pa.array(np.arange(ROWS, dtype="int8") % 2)
    columns = {
        "number": numbers,
        "flag": pa.array(np.arange(ROWS) % 3 == 0),
        "word": words,
        "view": words.cast(pa.string_view()),
        "list": pa.ListArray.from_arrays(offsets, words),
        "struct": pa.StructArray.from_arrays([numbers, words], ["number", "word"]),
        "map": pa.MapArray.from_arrays(offsets, words, numbers),
        "category": pa.DictionaryArray.from_arrays(kinds, ["even", "odd"]),
        "union": pa.UnionArray.from_sparse(kinds, [numbers, words]),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((ROWS, 2, 2))),
    }
    return pa.table(columns, metadata={"source": "test"})


def test_a_slice_of_an_arrow_table_costs_its_own_rows():
    table = arrow_table()
    for part in (table.slice(1003, 10), table.slice(0, 10), table.slice(9, 0), table.to_batches(10)[7]):
        assert cost(part) < 8000
        assert fetch(echo.remote(part)).equals(part, check_metadata=True)
    assert cost(pa.Table.from_batches(table.to_batches(ROWS // 20))) < 1.2 * cost(table)


def test_a_whole_arrow_table_is_not_copied():
    table = pa.table({"number": np.arange(LARGE)})
    [buffer] = dump(table).buffers
    assert np.frombuffer(buffer, "u1").ctypes.data == table["number"].chunk(0).buffers()[1].address


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="it needs the torch extra")


def test_tensors_of_every_layout_survive(torch):
    grid = torch.arange(600.0).reshape(20, 30)
    tensors = [grid, grid.T, grid[3:5], grid[::2, 1::3], grid[0].expand(4, 30), grid[:0], torch.tensor(5)]
    tensors += [grid.to(torch.bfloat16), grid > 7, (grid * 1j).conj(), (grid * 1j).conj().imag]
    tensors += [grid.reshape(2, 3, 10, 10).to(memory_format=torch.channels_last), grid.to_sparse()]
    tensors += [torch.nn.Parameter(grid), grid.clone().requires_grad_() * 2]
    grid.label = "grid"
    copies = fetch(tinyray.put(tensors))
    for copy, tensor in zip(copies, tensors, strict=True):
        assert (type(copy), copy.dtype, copy.requires_grad) == (
            type(tensor),
            tensor.dtype,
            tensor.requires_grad,
        )
        assert torch.equal(copy.to_dense(), tensor.to_dense())
    assert copies[0].label == "grid" and copies[1].stride() == grid.T.stride()


def test_tensors_travel_out_of_band_at_the_cost_of_their_own_rows(torch):
    tensor = torch.zeros(1000, 1000)
    assert max(cost(tensor[5]), cost(tensor[:, 5]), cost(tensor[5].expand(1000, 1000))) < 5000
    assert dump(torch.nn.Linear(500, 500)).sizes[1:] == (500 * 500 * 4, 500 * 4)


def test_tensors_are_private_copies_unless_zero_copy_is_asked_for(torch, monkeypatch):
    model = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.Linear(300, 300))
    model[1].weight = model[0].weight
    ref, batch = tinyray.put(model), torch.ones(300)
    fetch(ref)[0].weight.data.zero_()
    assert torch.equal(fetch(ref)(batch), model(batch))
    monkeypatch.setenv("RAY_ENABLE_ZERO_COPY_TORCH_TENSORS", "1")
    first, second = fetch(ref), fetch(ref)
    assert first[0].weight.data_ptr() == second[0].weight.data_ptr()
    assert first[0].weight is first[1].weight and first[0].weight.data_ptr() % 64 == 0
    assert torch.equal(first(batch), model(batch))


def test_no_library_is_imported_for_a_program_that_does_not_use_it(driver):
    def main():
        import sys

        def loaded(*_):
            return sorted({"numpy", "pyarrow", "torch"} & set(sys.modules))

        with tinyray.init(num_cpus=1):
            return fetch(run.remote(loaded, bytearray(LARGE), ValueError([]))) + loaded()

    assert driver(main).result() == []
