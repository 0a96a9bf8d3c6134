import numpy as np
import pytest

from nabu_rings import InputError, OptionError, remove_rings
from nabu_rings.pipeline import table

from ..synthetic import distance, striped_sinograms

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("method", table.METHODS)
@pytest.mark.parametrize(
    ("layout", "chunks"), [("sinograms", (5, -1, -1)), ("projections", (7, 50, 30))]
)
def test_the_result_is_that_of_the_whole_array(method, layout, chunks):
    data = striped_sinograms((100, 24, 48)).swapaxes(0, int(layout == "projections"))
    before = data.copy()
    with dask.config.set({"array.chunk-size": "100kB"}):
        lazy = remove_rings(da.from_array(data, chunks), method, layout, "cpu")
    assert (lazy.shape, lazy.dtype) == (data.shape, np.float32)
    assert lazy.npartitions > 2
    assert distance(lazy.compute(), remove_rings(data, method, layout, "cpu")) < 1e-6
    np.testing.assert_array_equal(data, before)


@pytest.mark.parametrize(("method", "rows"), [("vo", range(40, 48)), ("auto", range(128))])
def test_only_the_rows_needed_are_computed_and_only_when_asked(method, rows):
    sinos, computed = striped_sinograms((128, 16, 32)), set()

    def load(block_id):
        computed.update(range(8 * block_id[0], 8 * block_id[0] + 8))
        return sinos[8 * block_id[0] :][:8]

    source = da.map_blocks(load, chunks=((8,) * 16, 16, 32), meta=sinos[:0, :0, :0])
    options = {"data_kind": "attenuation"} if method == "auto" else {}
    lazy = remove_rings(source, method, **options)
    assert not computed
    assert distance(lazy[41].compute(), remove_rings(sinos, method, **options)[41]) < 1e-5
    assert computed == set(rows)


def test_every_block_is_taken_for_the_same_kind_of_data():
    """Rows that are nearly dark, most of all at the sides, look like attenuation on their own."""
    counts = 1000 * np.exp(-striped_sinograms((96, 24, 48)))
    counts[:48] = 1e4 / counts[:48]
    lazy = remove_rings(da.from_array(counts, (8, -1, -1)), "auto", backend="cpu")
    expected = remove_rings(counts, "auto", backend="cpu")
    assert distance(remove_rings(counts[:40], "auto", backend="cpu")[:32], expected[:32]) > 1e-4
    assert distance(lazy.compute()[:32], expected[:32]) < 1e-6


def test_other_options_make_other_tasks():
    source = da.from_array(striped_sinograms((2, 24, 48)))
    narrow, wide = dask.compute(*(remove_rings(source, "vo", sm_size=size) for size in (5, 21)))
    assert distance(narrow, wide) > 1e-3


@pytest.mark.parametrize("layout", ["sinograms", "projections"])
def test_one_sinogram_of_integers(layout):
    sino = np.rint(1000 * striped_sinograms((1, 24, 48))[0]).astype(np.uint16)
    lazy = remove_rings(da.from_array(sino, 10), layout=layout)
    assert distance(lazy.compute(), remove_rings(sino)) < 1e-6


def test_no_rows():
    assert remove_rings(da.zeros((0, 24, 48))).compute().shape == (0, 24, 48)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["auto", "vo"])
def test_blocks_on_a_gpu_stay_there(method, cupy):
    sinos = striped_sinograms((75, 24, 48))
    result = remove_rings(da.from_array(cupy.asarray(sinos), (8, -1, -1), asarray=False), method)
    assert isinstance(result := result.compute(), cupy.ndarray)
    assert distance(result.get(), remove_rings(sinos, method, backend="cpu")) < 1e-4


def test_mistakes_are_refused_before_anything_is_computed():
    source = da.ones((4, 24, 48))
    with pytest.raises(OptionError, match="sm_size"):
        remove_rings(source, "vo", sm_size=0)
    with pytest.raises(OptionError, match="angles"):
        remove_rings(source, "auto", angles=np.arange(20))
    with pytest.raises(OptionError, match="store"):
        remove_rings(source, out=np.empty(source.shape))
    with pytest.raises(InputError, match="compute_chunk_sizes"):
        remove_rings(source[source[:, 0, 0] > 0])
    with pytest.raises(InputError, match="complex"):
        remove_rings(source.astype(complex))
