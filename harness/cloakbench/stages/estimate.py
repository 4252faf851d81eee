"""The time, memory and disk that a run's remaining work will take."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

import pandas as pd
from humanize import naturalsize, precisedelta

from cloakbench.catalog import METRICS, PLAIN, Cell
from cloakbench.data.images import png_bytes
from cloakbench.data.subject import PER_ROLE
from cloakbench.stages.method import ConfiguredMethod
from cloakbench.stages.pending import Pending, find_pending
from cloakbench.stages.plan import Plan
from cloakbench.stages.priors import Request, victim_class_images
from cloakbench.stages.worker import Worker

if TYPE_CHECKING:
    from cloakbench.stages.rates import Rates

COLUMNS = ["step", "cell", "times", "seconds"]
NOISY_PNG = 0.8  # of the raw size: a perturbation leaves little to compress
SMALL_FILE = 4096  # an entry or a record takes a block


def estimate(worker: Worker, cells: list[Cell]) -> Iterator[str]:
    """Lines for the terminal."""
    plan, pending = worker.plan, find_pending(worker.plan, cells)
    if not pending.score and not pending.protect and not pending.sample:
        yield "Everything is stored: the run will only write the report."
        return
    started = time.perf_counter()
    from cloakbench.diffusion.device import peak_memory
    from cloakbench.stages.rates import Rates

    rates = Rates(worker, next(subject for dataset in plan.datasets.values() for subject in dataset.subjects))
    weights = sum(w.nbytes for net in (worker.model.unet, worker.model.text_encoder) for w in net.parameters())
    startup = time.perf_counter() - started
    priors = _class_images(worker, pending)
    seconds = _seconds(plan, pending, rates)
    shared = sum(rates.sampling(t.class_images, t.class_steps, t.class_guidance, t.class_precision) for *_, t in priors)

    table = pd.DataFrame([(step, cell.id, *rest) for (step, cell), rest in seconds.items()], columns=COLUMNS)
    by_step = table.groupby("step")[["times", "seconds"]].sum()
    if priors:
        by_step.loc["class images"] = len(priors), shared
    for step, (times, total) in by_step.sort_values("seconds", ascending=False).iterrows():
        yield f"{step:<30}{times:>7.0f} × {total / times:>8.1f} s = {_duration(total)}"

    # A cell is never split between workers. The controls are shared out, and all wait for the class images.
    at_once = min(worker.workers, len(cells))
    longest = table.groupby("cell").seconds.sum().reindex([cell.id for cell in cells], fill_value=0).max()
    wall, work = startup + shared + max(table.seconds.sum() / at_once, longest), by_step.seconds.sum()
    yield f"Time: about {_duration(wall)} with {at_once} worker{'s' * (at_once > 1)} ({_duration(work)} of work)."
    memory = ", ".join(f"{naturalsize(size)} {where}" for where, size in peak_memory(worker.device).items())
    yield f"Peak memory per worker: about {memory}."
    yield _disk(worker, pending, priors, at_once * weights)


def _class_images(worker: Worker, pending: Pending) -> list[Request]:
    """Those not yet stored."""
    settings = worker.plan.settings
    asked = [(worker.priors, ConfiguredMethod(c.method, c.dataset, settings).class_images) for c in pending.protect]
    asked += [
        (worker.victim(c.adversary), victim_class_images(settings, c.dataset, c.adversary)) for c in pending.train
    ]
    return list(
        {(id(by), request.key): request for by, request in asked if request and not by.is_stored(request)}.values()
    )


def _seconds(plan: Plan, pending: Pending, rates: "Rates") -> dict[tuple[str, Cell], tuple[int, float]]:
    """How often each step of each cell remains, and the seconds for all of those."""
    settings, sample, protection = plan.settings, plan.settings.sample, cache(rates.protection)
    budgets, seconds = Counter((cell.method, cell.dataset) for cell in pending.protect), {}
    some_budget = {cell.method: cell.budget for cell in pending.protect}
    for cell, n in pending.protect.items():
        each = protection(cell.method, some_budget[cell.method], budgets[cell.method, cell.dataset])
        seconds[f"protect, {cell.method}", cell] = n, n * each
    for step, counts, rate in (
        ("purify", pending.purify, cache(rates.purifying)),
        ("fine-tune", pending.train, rates.fine_tuning),
    ):
        for cell, n in counts.items():
            name = step if cell.adversary == PLAIN else f"{step}, {cell.adversary}"
            seconds[name, cell] = n, n * rate(cell.adversary)
    for cell, n in pending.sample.items():
        seconds["sample", cell] = (
            n,
            n * rates.sampling(sample.images, sample.steps, sample.guidance, settings.precision),
        )
    scoring = cache(lambda name: rates.scoring(name, sample.images if METRICS[name].kind == "generation" else PER_ROLE))
    for (cell, metric), n in pending.score.items():
        count, total = seconds.get(("score", cell), (0, 0))
        seconds["score", cell] = max(count, n), total + n * scoring(metric)
    return seconds


def _disk(worker: Worker, pending: Pending, priors: list[Request], snapshot_bytes: int) -> str:
    plan, settings = worker.plan, worker.plan.settings
    originals = worker.cache.get(next(s for dataset in plan.datasets.values() for s in dataset.subjects).originals)
    picture = max(len(png_bytes(originals[0])), NOISY_PNG * originals[0].size)
    pictures = (
        PER_ROLE * (pending.protect.total() + pending.purify.total()) + settings.sample.images * pending.sample.total()
    )
    pictures += sum(request.train.class_images for request in priors)
    lasting = pictures * picture + SMALL_FILE * (pending.score.total() + 3 * pending.protect.total())

    methods = (ConfiguredMethod(cell.method, cell.dataset, settings).settings for cell in pending.protect)
    passing = snapshot_bytes * max((method.work(worker.model.timesteps).snapshots for method in methods), default=0)
    free = shutil.disk_usage(plan.store).free
    snapshots = f", and up to {naturalsize(passing)} of snapshots meanwhile" if passing else ""
    room = "NOT ENOUGH: only " if lasting + passing > free else ""
    return f"Disk: about {naturalsize(lasting)} more in the store{snapshots}; {room}{naturalsize(free)} are free."


def _duration(seconds: float) -> str:
    unit = "seconds" if seconds < 600 else "minutes" if seconds < 36_000 else "hours"
    return precisedelta(seconds, minimum_unit=unit, suppress=["days", "months", "years"], format="%0.0f")
