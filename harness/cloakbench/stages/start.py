"""From the selected cells to a plan, with every refusal before the first of them runs."""

from collections.abc import Callable, Collection, Iterator

from cloakbench.analysis.baseline_files import BaselineFiles
from cloakbench.analysis.baselines import Scope
from cloakbench.analysis.borrowed import borrow, require_shown, standing_in
from cloakbench.analysis.labels import outside
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.regression import cell_settings
from cloakbench.analysis.view import View
from cloakbench.catalog import CONTROLS, METRICS, Cell
from cloakbench.config.options import BASELINE_OPTIONS, Options
from cloakbench.errors import InputError
from cloakbench.stages.pending import find_pending
from cloakbench.stages.plan import Plan
from cloakbench.stages.recorder import new_record
from cloakbench.store.baseline import Expected
from cloakbench.store.files import write_atomically
from cloakbench.store.records import Record, manifest_file


def check_options(options: Options) -> None:
    if options.all("shard") and (given := [name for name in BASELINE_OPTIONS if options.all(name)]):
        raise InputError(f"A shard has only some of the subjects. Give --{given[0]} to `cloakbench report` afterwards.")


def baseline_files(options: Options, plan: Plan, cells: list[Cell]) -> BaselineFiles:
    settings = plan.settings
    metrics = {cell: [name for name in settings.metrics_of(cell.dataset) if name in plan.metrics] for cell in cells}
    for cell, names in list(metrics.items()):
        if generation := [name for name in names if METRICS[name].kind == "generation"]:
            metrics |= {Cell(control, cell.dataset, adversary=cell.adversary): generation for control in CONTROLS}
    scope = Scope(plan.setup, {name: dataset.cohort for name, dataset in plan.datasets.items()}, metrics)
    files = BaselineFiles(options, scope, settings.method, _passed_over(options, plan))
    if files.calibrate:
        _require_repeat(files, plan, cells)
    return files


def _passed_over(options: Options, plan: Plan) -> Callable[[Cell], bool]:
    """A cell outside the run is missing, unless the command line itself leaves it out."""
    settings, grid = plan.settings, set(plan.settings.cells)

    def chosen_out(cell: Cell) -> bool:
        lists: dict[str, Collection[object]] = {
            "method": settings.methods,
            "dataset": settings.datasets,
            "budget": settings.budgets,
            "adversary": settings.adversaries,
        }
        return any(options.all(name) and getattr(cell, name) not in chosen for name, chosen in lists.items())

    return lambda cell: cell in grid or (cell.method in settings.method and chosen_out(cell))


def _require_repeat(files: BaselineFiles, plan: Plan, cells: list[Cell]) -> None:
    """Anything else would be taken for noise, or would hide it."""
    assert files.baseline
    for entry in files.baseline.cells:
        if entry.cell in files.scope.metrics and not _is_repeat(entry, plan):
            raise InputError(
                f"{entry.cell.id} has other code, libraries or settings than when the baseline was saved, so its "
                "differences would not be noise. Save the baseline again, and then calibrate it."
            )
    pending = find_pending(plan, cells)
    if any(pending.protect[cell] < len(plan.datasets[cell.dataset].subjects) for cell in cells):
        raise InputError("--calibrate-baseline has to compute everything again. Give it an empty store: --store=DIR.")


def _is_repeat(entry: Expected, plan: Plan) -> bool:
    record = new_record(plan, entry.cell, plan.datasets[entry.cell.dataset].subjects[0])
    return (entry.code, entry.settings) == (record.fingerprint, cell_settings(record))


def board_of(plan: Plan, own: list[Record], borrowed: list[Record]) -> Leaderboard:
    """A run's leaderboard."""
    view = View.of_settings([*borrowed, *own], plan.settings, {name: d.cohort for name, d in plan.datasets.items()})
    return Leaderboard.of(plan.setup, standing_in(own, borrowed, view, plan.cells), view, plan.cells)


def borrowed_records(options: Options, plan: Plan) -> tuple[list[Record], list[str]]:
    """Those of `--records`, and what to tell the user about them."""
    borrowed = borrow(options.folders("records"), plan.setup)
    return borrowed, require_shown(borrowed, board_of(plan, [], borrowed).view, list(plan.datasets)) if borrowed else []


def keep_manifests(plan: Plan) -> None:
    for dataset in plan.datasets.values():
        if dataset.manifest:
            write_atomically(
                manifest_file(plan.store, dataset.cohort), dataset.manifest.model_dump_json(indent=1).encode()
            )


def introduction(plan: Plan) -> Iterator[str]:
    model = f"{plan.checkpoint.name} ({plan.checkpoint.prediction})"
    yield f"preset {plan.settings.preset}, model {model}, {plan.settings.size} px, on {plan.device}"
    if (native := plan.checkpoint.native_size) not in (None, plan.settings.size):
        yield f"the model was made for {native} px, and may draw poorly at another size; see --set size={native}"
    for name, dataset in plan.datasets.items():
        shard = f"; this shard has {len(dataset.subjects)}" if plan.settings.shard else ""
        yield f"{name}: {len(dataset.cohort.subjects)} subjects {dataset.origin}{shard}"
        if dataset.enlarged:
            yield f"{name}: {dataset.enlarged} images are smaller than {plan.settings.size} px, and were enlarged"
        for program, measured in dataset.outside.items():
            yield f"{name}: {program}'s images are {outside(measured)}"
        yield from (f"{s.name}: {plan.notes[s.references]}" for s in dataset.subjects if s.references in plan.notes)
    for metric in plan.not_measured:
        yield f"{metric} will not be measured; the fix is at the end"
