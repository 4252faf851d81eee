"""Whether a cell still comes to what a baseline expects."""

import math
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from cloakbench.catalog import CONTROLS, METRICS
from cloakbench.config.tables import differences, flatten
from cloakbench.store.baseline import Expected
from cloakbench.store.perturbation import shares_differing, shortened
from cloakbench.store.records import Record

VALUES, TYPICAL = "perturbation values", "perturbation values of the median image"
VALUES_PER_CELL, LEAST_VALUES_PER_SUBJECT = 8192, 256

# What float noise between CPUs explains, with a margin. Fine-tuning amplifies it, hence ten times more for generations.
# Noise begins with one flipped sign and spreads within that image, whereas a fault changes all images alike.
VALUES_TOLERANCE, TYPICAL_TOLERANCE = 0.03, 0.008  # the shares that may differ
SURROGATE_FACTOR = 1.25  # a surrogate that trains carries noise from one image to the others
RELATIVE_TOLERANCE = 0.002  # of a mean, and at least the last decimal shown
GENERATION_FACTOR = 10
SPREAD_FACTOR = 3  # times the largest difference seen in repeated runs

PROBES = ("loss_gain", "latent_shift")
EQUALLY_STRONG = 0.05  # other random draws move the probes by a few percent


@dataclass(frozen=True)
class Finding:
    """One thing that moved."""

    what: str
    old: str
    new: str
    tolerance: str

    def __str__(self) -> str:
        return f"{self.what}: {self.old} → {self.new} (tolerance {self.tolerance})"


@dataclass(frozen=True)
class Regression:
    cell_id: str
    findings: list[Finding]
    verdict: str

    def __str__(self) -> str:
        return "\n  ".join([f"{self.cell_id} moved from the baseline: {self.verdict}", *map(str, self.findings)])


def cell_settings(record: Record) -> dict[str, Any]:
    """By their names in a config."""
    cell, tables = record.cell, (record.method_settings, record.cohort.prompts, record.adversary_settings)
    names = {"method": cell.method, "dataset": cell.dataset, "adversary": cell.adversary}
    return flatten({kind: {name: table} for (kind, name), table in zip(names.items(), tables, strict=True)})


def summarize(records: list[Record], metrics: list[str]) -> Expected:
    """A finished cell, from the records of all its subjects."""
    first, share = records[0], max(LEAST_VALUES_PER_SUBJECT, math.ceil(VALUES_PER_CELL / len(records)))
    ordered = sorted(records, key=lambda record: first.cohort.subjects.index(record.subject))
    measured = [metric for metric in metrics if all(metric in record.scores for record in records)]
    return Expected(
        cell=first.cell,
        code=first.fingerprint or "",
        settings=cell_settings(first),
        means={metric: float(f"{fmean(record.scores[metric] for record in ordered):.8g}") for metric in measured},
        perturbations=[shortened(record.perturbation, share) for record in ordered if record.perturbation],
    )


def distances(old: Expected, new: Expected) -> dict[str, float]:
    """How far apart the two are, in each respect that both have."""
    apart = {metric: abs(new.means[metric] - mean) for metric, mean in old.means.items() if metric in new.means}
    if old.perturbations and len(old.perturbations) == len(new.perturbations):
        shares = shares_differing(old.perturbations, new.perturbations)
        return {VALUES: fmean(shares), TYPICAL: median(shares)} | apart
    return apart


def tolerance(old: Expected, what: str) -> float:
    if what == VALUES:
        usual = VALUES_TOLERANCE
    elif what == TYPICAL:
        usual = TYPICAL_TOLERANCE * (SURROGATE_FACTOR if _trains(old) else 1)
    else:
        usual = max(10.0 ** -METRICS[what].decimals, RELATIVE_TOLERANCE * abs(old.means[what]))
        usual *= GENERATION_FACTOR if METRICS[what].kind == "generation" else 1
    return max(usual, SPREAD_FACTOR * old.spread.get(what, 0))


def _trains(old: Expected) -> bool:
    return any(key.startswith("method.") and key.endswith(".lr") for key in old.settings)


def compare(old: Expected, new: Expected) -> Regression | None:
    findings = [
        Finding(key, _text(a), _text(b), "none") for key, (a, b) in differences(old.settings, new.settings).items()
    ]
    apart = distances(old, new)
    if old.cell.method not in CONTROLS and VALUES not in apart:
        findings.append(Finding(VALUES, "sampled", "missing", "none"))
    findings += [
        Finding(metric, f"{old.means[metric]:.5g}", "missing", "none")
        for metric in sorted(old.means.keys() - apart.keys())
    ]
    for what, distance in apart.items():
        if distance <= (allowed := tolerance(old, what)):
            continue
        if what in (VALUES, TYPICAL):
            findings.append(Finding(f"{what} that differ", "0%", f"{distance:.2%}", f"{allowed:.2%}"))
        else:
            findings.append(Finding(what, f"{old.means[what]:.5g}", f"{new.means[what]:.5g}", f"±{allowed:.2g}"))
    return Regression(old.cell.id, findings, _verdict(old, new, apart)) if findings else None


def _verdict(old: Expected, new: Expected, apart: dict[str, float]) -> str:
    if old.cell.method in CONTROLS:
        return "the adversary or a metric has changed"
    if all(apart.get(what, 1) <= tolerance(old, what) for what in (VALUES, TYPICAL)):
        return "the protected images are the same"
    probes = [probe for probe in PROBES if probe in apart]
    if not probes:
        return "the protected images are different; measure loss_gain and latent_shift to see if they are weaker"
    # By the baseline's own sign, as SDS(−) is meant to lower the loss.
    gains = {probe: math.copysign(1, old.means[probe]) * (new.means[probe] - old.means[probe]) for probe in probes}
    margins = {probe: max(EQUALLY_STRONG * abs(old.means[probe]), tolerance(old, probe)) for probe in probes}
    weaker = [probe for probe in probes if gains[probe] < -margins[probe]]
    stronger = [probe for probe in probes if gains[probe] > margins[probe]]
    parts = [
        f"{word} by {' and '.join(names)}" for word, names in (("weaker", weaker), ("stronger", stronger)) if names
    ]
    return f"different, and {', '.join(parts)}" if parts else "different, equally strong"


def _text(value: Any) -> str:
    return "unset" if value is None else repr(value)
