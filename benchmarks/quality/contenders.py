"""`auto`, and the methods that it is scored against. Most work on one sinogram at a time."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from nabu_rings import AutoDeringer, remove_rings
from nabu_rings.methods.auto import Summary


def auto(cases):
    """Fit `auto` with its defaults to the scans of some cases, and return the first corrected."""
    rows, summaries = range(len(cases[0].striped)), []
    for case in reversed(cases):
        deringer = AutoDeringer(case.striped.shape, case.known_degrees, "attenuation")
        summaries.insert(0, Summary(deringer))
        summaries[0].add(deringer.measure(case.striped, rows, rows))
    corrected = cases[0].striped.copy()
    deringer.subtract(deringer.fit(summaries, cases[0].flat), corrected, rows)
    return corrected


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


def bm3d():
    """The BM3D filters that are installed. They are slow, and get the whole stack."""
    found = {}
    if find_spec("bm3dornl"):
        from bm3dornl import bm3d_ring_artifact_removal

        def ornl(sinos, **options):
            return np.array([bm3d_ring_artifact_removal(sino, **options) for sino in sinos])

        found["bm3dornl"] = ornl
        found["bm3dornl multiscale"] = partial(ornl, multiscale=True, log_domain_input=True)
    if find_spec("bm3d_streak_removal"):
        import bm3d_streak_removal as streaks

        def makinen(sinos):
            radios = streaks.extreme_streak_attenuation(sinos.swapaxes(0, 1))
            return streaks.multiscale_streak_removal(radios).swapaxes(0, 1).astype("f")

        found["bm3d-streak-removal"] = makinen
    return found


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
