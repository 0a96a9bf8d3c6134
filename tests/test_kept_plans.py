"""`remove_rings` plans once for calls that are alike, and never shares a plan wrongly."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nabu_rings import OptionError, remove_rings, tomopy
from nabu_rings.pipeline import plans

from .cuda_host.counting import counting
from .synthetic import striped_sinograms

SINOS = striped_sinograms((2, 40, 64))


@pytest.fixture
def made(monkeypatch):
    """The options of each plan that is made."""
    calls, make = [], plans.make_deringer
    monkeypatch.setattr(plans, "make_deringer", lambda *a: calls.append(a[2]) or make(*a))
    return calls


def munch(data=SINOS, **options):
    return remove_rings(data, "munch", backend="cpu", **options)


def test_only_the_last_few_plans_of_each_thread_are_kept(made):
    np.testing.assert_array_equal(munch(levels=1), munch(levels=1))
    assert len(made) == 1
    with ThreadPoolExecutor() as pool:
        pool.submit(munch, levels=1).result()
    for levels in [*range(2, 2 + plans.MAX_KEPT), 1]:
        munch(levels=levels)
    assert len(made) == 3 + plans.MAX_KEPT


def test_options_that_only_look_alike_are_checked_again():
    munch(levels=1)
    with pytest.raises(OptionError):
        munch(levels=True)


def test_an_array_of_angles_that_was_changed_is_read_again():
    angles, order = np.linspace(0, 180, 40), np.random.default_rng(0).permutation(40)
    expected = munch(angles=angles)[:, order]
    angles[:] = angles[order]
    np.testing.assert_allclose(munch(SINOS[:, order], angles=angles), expected, atol=1e-6)


def test_tomopys_steps_do_not_stay_in_the_plan():
    tomo = SINOS.swapaxes(0, 1)
    expected = tomopy.remove_all_stripe(tomo, 3, 51, 21, backend="cpu")
    options = {"snr": 3, "la_size": 51, "sm_size": 21, "dim": 1}
    tomopy._run(tomopy.VoDeringer, tomo, None, "cpu", steps=tomopy.Steps(small=False), **options)
    np.testing.assert_array_equal(
        tomopy.remove_all_stripe(tomo, 3, 51, 21, backend="cpu"), expected
    )


@pytest.mark.parametrize("method", ["munch", "vo", "mean-subtraction", "raven"])
def test_a_second_call_on_a_gpu_uploads_nothing(emulated, method):
    data = emulated.asarray(SINOS)
    first = remove_rings(data, method).get()
    with counting() as counts:
        second = remove_rings(data, method)
    assert counts.uploads == 0
    np.testing.assert_array_equal(second.get(), first)
