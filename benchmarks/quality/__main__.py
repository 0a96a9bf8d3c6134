"""python -m benchmarks.quality [--case NAME ...] [--seed N ...] [--against FAMILY ...]"""

import json
from pathlib import Path

import click
import numpy as np

from ..printing import print_table
from . import contenders, hybrids
from .cases import RECIPES, can_make, make_case, same_detector
from .scoring import Scorer, slice_rms

FAMILIES = {"ours": contenders.ours, "peers": contenders.peers, "bm3d": contenders.bm3d}
SEVERAL, N_SEVERAL = "several-scans", 4


def errors(case, scorer, families):
    """The error of every setting of each family of contenders."""
    order = np.argsort(case.angles)  # they need their frames in order
    stacks = {family: case.striped[scorer.rows] for family in families} | {"bm3d": case.striped}
    return {
        family: {
            label: scorer.error(correct(stacks[family][:, order])[:, np.argsort(order)])
            for label, correct in settings.items()
        }
        for family, settings in families.items()
    }


def score_simulated(name, seed, families):
    case = make_case(name, seed)
    scorer = Scorer(case)
    scores = {"case": name, "seed": seed, "harm": scorer.harm(contenders.auto([case.clean()]))}
    if scorer.stripes:
        corrected = contenders.auto([case])
        scores["auto"] = scorer.gain(corrected)
        for family, found in errors(case, scorer, families).items():
            scores[family] = {k: 20 * np.log10(scorer.stripes / v) for k, v in found.items()}
        if len(corrected) > 32:
            scores["seam"] = scorer.seam(corrected)
    return scores


def score_several(name, seed, families):
    """The gain on wide defects, with a model of the scan alone and with one of several samples."""
    scans = same_detector(seed, N_SEVERAL)
    gain = Scorer(scans[0]).gain
    return {
        "seed": seed,
        "alone": gain(contenders.auto(scans[:1])),
        "together": gain(contenders.auto(scans)),
    }


def score_hybrid(name, seed, families):
    """Errors in % of the slice's own RMS. The other methods get their best setting."""
    case = hybrids.make_hybrid(name, seed)
    scorer = Scorer(case)
    percent = 100 / slice_rms(case, scorer.reference)
    others = [e for found in errors(case, scorer, families).values() for e in found.values()]
    return {
        "case": name,
        "input": percent * scorer.stripes,
        "auto": percent * scorer.error(contenders.auto([case])),
        "best other": percent * min(others, default=np.nan),
    }


def summarise_simulated(by_seed, families):
    """Means over the seeds. A family scores its best setting for each, picked with the truth."""
    row = {"case": by_seed[0]["case"]}
    if "auto" in by_seed[0]:
        row["auto"] = np.mean([scores["auto"] for scores in by_seed])
        for family in families:
            row[f"best of {family}"] = np.mean([max(s[family].values()) for s in by_seed])
        if families:
            row["lead"] = row["auto"] - max(row[f"best of {family}"] for family in families)
    return row | {k: np.mean([s[k] for s in by_seed]) for k in ("harm", "seam") if k in by_seed[0]}


def summarise_hybrid(by_seed):
    row = {"case": by_seed[0]["case"]}
    row |= {key: np.mean([s[key] for s in by_seed]) for key in ("input", "auto", "best other")}
    return row | {"ratio": row["auto"] / row["best other"]}


@click.command(help="Score the methods on hybrids of real scans, and on simulated scans.")
@click.option(
    "--case", "names", multiple=True, type=click.Choice([*hybrids.NAMES, *RECIPES, SEVERAL])
)
@click.option("--seed", "seeds", multiple=True, type=int, default=(10, 11), show_default=True)
@click.option(
    "--against",
    multiple=True,
    type=click.Choice([*FAMILIES, "none"]),
    default=("ours", "peers"),
    help="Our classic methods, nabu and algotom, or the slow BM3D filters, if installed.",
)
@click.option("--json", "path", type=click.Path(path_type=Path), default="results/quality.json")
def main(names, seeds, against, path):
    families = {name: found for name in against if (found := FAMILIES.get(name, dict)())}
    results = {}
    path.parent.mkdir(parents=True, exist_ok=True)
    for name in names or [*hybrids.NAMES, *RECIPES, SEVERAL]:
        if not (can_make(name) if name in RECIPES else name == SEVERAL or hybrids.data_folder()):
            click.echo(f"{name}: not measured, since NABU_RINGS_DATA lacks the real scans")
            continue
        click.echo(name, err=True)
        score = (
            score_simulated
            if name in RECIPES
            else score_several
            if name == SEVERAL
            else score_hybrid
        )
        results[name] = [score(name, seed, families) for seed in seeds]
        path.write_text(json.dumps(results, indent=1))
    if real := [summarise_hybrid(results[name]) for name in results if name in hybrids.NAMES]:
        print_table("hybrids: error in % of the slice", real, ".2f")
    if SEVERAL in results:
        print_table(f"wide defects with {N_SEVERAL} samples: dB", results[SEVERAL], ".2f")
    if made := [summarise_simulated(results[n], families) for n in results if n in RECIPES]:
        print_table("simulated: dB over doing nothing", made, ".2f")


if __name__ == "__main__":
    main()
