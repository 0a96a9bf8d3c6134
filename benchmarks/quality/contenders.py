"""The methods that `auto` is scored against. Each works on one sinogram at a time."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from nabu_rings import remove_rings


def ours():
    """Settings of our classic methods, by name. Each maps a stack to a corrected one."""
    settings = [("mean-subtraction", {"filter_cutoff": (0, c)}) for c in (1, 2, 3, 5, 10, 30)]
    settings += [
        ("munch", {"levels": levels, "sigma": sigma})
        for levels in (1, 2, 3, 4, 6)
        for sigma in (0.3, 1, 3)
    ]
    windows = (11, 3), (11, 5), (31, 3), (31, 5), (51, 9), (51, 21), (81, 31), (161, 5)
    settings += [("vo", {"la_size": large, "sm_size": small}) for large, small in windows]
    settings += [("vo", {"snr": 10, "la_size": 21, "sm_size": small}) for small in (3, 5)]
    return {
        _label(method, options): partial(remove_rings, method=method, backend="cpu", **options)
        for method, options in settings
    }


def peers():
    """Settings of the peers that are installed."""
    return (_nabu() if find_spec("nabu") else {}) | (_algotom() if find_spec("algotom") else {})


def _nabu():
    from nabu.reconstruction import rings

    def run(cls, sinos, **options):
        sinos = sinos.copy()
        cls(sinos_shape=sinos.shape, **options).remove_rings(sinos)
        return sinos

    settings = [(rings.SinoMeanDeringer, {"filter_cutoff": (0, c)}) for c in (3, 10, 30)]
    settings += [
        (rings.MunchDeringer, {"sigma": sigma, "levels": levels, "padding": True})
        for levels, sigma in ((2, 1), (2, 3), (3, 0.3), (3, 1), (10, 1))
    ]
    return {
        _label(f"nabu {cls.__name__}", options): partial(run, cls, **options)
        for cls, options in settings
    }


def _algotom():
    from algotom.prep import removal

    def dead_then_filtering(sino, **options):
        return removal.remove_stripe_based_filtering(removal.remove_dead_stripe(sino), **options)

    def run(function, sinos, **options):
        return np.array([function(sino.copy(), **options) for sino in sinos], np.float32)

    settings = [
        (removal.remove_all_stripe, {}),
        (removal.remove_all_stripe, {"la_size": 31, "sm_size": 3}),
        (removal.remove_dead_stripe, {}),
        (removal.remove_stripe_based_sorting, {"size": 5}),
        (removal.remove_stripe_based_filtering, {"sigma": 1, "size": 9}),
        (removal.remove_stripe_based_filtering, {"sigma": 3, "size": 5}),
        (removal.remove_stripe_based_normalization, {"sigma": 2}),
        (removal.remove_stripe_based_normalization, {"sigma": 3}),
        (dead_then_filtering, {"sigma": 3, "size": 5}),
    ]
    return {
        _label(f"algotom {function.__name__}", options): partial(run, function, **options)
        for function, options in settings
    }


def _label(method, options):
    return " ".join([method, *(f"{name}={value}" for name, value in options.items())])
