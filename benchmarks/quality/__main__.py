"""python -m benchmarks.quality [--case NAME ...] [--seed N ...] [--no-peers] [--json FILE]"""

import json
from pathlib import Path

import click
import numpy as np

from nabu_rings import remove_rings

from ..printing import print_table
from . import contenders
from .cases import RECIPES, can_make, make_case
from .scoring import Scorer


def score(name, seed, families):
    """Gain and harm of `auto`, and the gain of every setting of each family of contenders."""
    case = make_case(name, seed)
    scorer = Scorer(case)

    def auto(sinos):
        return remove_rings(sinos, angles=case.known_degrees, data_kind="attenuation")

    scores = {"case": name, "seed": seed, "harm": scorer.harm(auto(case.reference))}
    if case.recipe.defects:
        scores["auto"] = scorer.gain(auto(case.striped))
        order = np.argsort(case.angles)  # the others need their frames in order
        rows = case.striped[scorer.rows][:, order]
        for family, settings in families.items():
            scores[family] = {
                label: scorer.gain(correct(rows)[:, np.argsort(order)])
                for label, correct in settings.items()
            }
    return scores


def summarise(by_seed, families):
    """Means over the seeds. A family scores its best setting for each, picked with the truth."""
    row = {"case": by_seed[0]["case"]}
    if "auto" in by_seed[0]:
        row["auto"] = np.mean([scores["auto"] for scores in by_seed])
        for family in families:
            row[f"best of {family}"] = np.mean([max(s[family].values()) for s in by_seed])
        row["lead"] = row["auto"] - max(row[f"best of {family}"] for family in families)
    row["harm"] = np.mean([scores["harm"] for scores in by_seed])
    return row


@click.command(help="Score the methods on simulated scans. Gains are dB over doing nothing.")
@click.option("--case", "names", multiple=True, type=click.Choice(list(RECIPES)))
@click.option("--seed", "seeds", multiple=True, type=int, default=(10, 11), show_default=True)
@click.option("--peers/--no-peers", default=True, help="Score nabu and algotom too, if installed.")
@click.option("--json", "path", type=click.Path(path_type=Path), default="results/quality.json")
def main(names, seeds, peers, path):
    families = {"ours": contenders.ours()}
    if peers and (installed := contenders.peers()):
        families["peers"] = installed
    results = {}
    path.parent.mkdir(parents=True, exist_ok=True)
    for name in names or RECIPES:
        if not can_make(name):
            click.echo(f"{name}: not measured, since NABU_RINGS_DATA has no real flat")
            continue
        click.echo(name, err=True)
        results[name] = [score(name, seed, families) for seed in seeds]
        path.write_text(json.dumps(results, indent=1))
    print_table("quality", [summarise(by_seed, families) for by_seed in results.values()], ".2f")


if __name__ == "__main__":
    main()
