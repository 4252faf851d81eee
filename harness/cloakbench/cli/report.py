"""`cloakbench report`: a leaderboard from the records of one store or several. It needs no model."""

from collections.abc import Collection
from pathlib import Path

from cloakbench.analysis.baseline_files import BaselineFiles
from cloakbench.analysis.baselines import Scope
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.merge import Setup, merged, one_setup, require_agreement, setup_id
from cloakbench.analysis.study import read_runs
from cloakbench.analysis.view import View
from cloakbench.catalog import ALIASES, CONTROLS, METHODS, Cell
from cloakbench.config.load import load_settings
from cloakbench.config.options import EXPERIMENT_OPTIONS, Options, as_list
from cloakbench.errors import InputError, unknown
from cloakbench.report.write import Report
from cloakbench.store.files import require_writable
from cloakbench.store.records import Record

FILTERS = ("dataset", "method", "budget")


def report_stores(options: Options, stores: list[Path], setup: str | None, against: str | None) -> int:
    """Without settings, each dataset and method is shown as it was last run."""
    given = options.without(*FILTERS)
    settings = load_settings(given) if any(given.all(flag[2:]) for flag in EXPERIMENT_OPTIONS) else None

    def wanted(candidate: Setup) -> bool:
        same_settings = settings is None or candidate | settings.shared == candidate
        return same_settings and setup in (None, setup_id(candidate))

    by_store = one_setup(stores, wanted)
    records = merged(by_store)
    if settings is None:
        require_agreement(by_store)
    view = View.of_settings(records, settings, {}) if settings else View.of_records(records)
    for store, own in by_store.items():
        if not any(map(view.shows, own)):
            raise InputError(f"{store} has no record with these subjects and method settings. Check the options.")
    if hidden := sum(not view.shows(record) for record in records):
        print(
            f"Leaving out {hidden} records of other subjects or method settings; give a run's options to see its own."
        )
    board = Leaderboard.of(records[0].setup, _filtered(list(filter(view.shows, records)), options), view, ())
    return write_report(options, board, stores, None, against)


def _filtered(records: list[Record], options: Options) -> list[Record]:
    for name in FILTERS:
        wanted = [ALIASES.get(item, item) for item in as_list(",".join(options.all(name)))]
        wanted = [item.removesuffix("/255").lstrip("0") or "0" if name == "budget" else item for item in wanted]
        known = {str(getattr(record.cell, name)) for record in records}
        for item in set(wanted) - known:
            raise unknown(f"{name} in these records:", item, known)
        if wanted:
            is_spared = [r.cell.method in CONTROLS and name != "dataset" for r in records]
            records = [
                r
                for r, spared in zip(records, is_spared, strict=True)
                if spared or str(getattr(r.cell, name)) in wanted
            ]
    return records


def report_study(options: Options, file: Path, against: str | None) -> int:
    if others := sorted(options.given.keys() - {"report-dir"}):
        raise InputError(f"--study-csv reads that file alone. Leave out --{others[0]}.")
    return write_report(options, read_runs(file), [], None, against)


def write_report(
    options: Options,
    board: Leaderboard,
    stores: list[Path],
    selected: Collection[Cell] | None,
    against: str | None = None,
) -> int:
    """Returns the exit status: 1 if a cell has no result, or has moved from the baseline."""
    folder = options.report_dir(board.preset)
    require_writable(folder, "--report-dir")
    datasets = {cell.dataset for cell in selected or ()}
    rows = [
        row
        for row in board.rows
        if selected is None or row.cell in selected or (row.cell.method in CONTROLS and row.cell.dataset in datasets)
    ]
    measured = [name for name in board.metrics if any(name in row.scores for row in rows)]
    metrics = {row.cell: [name for name in row.metrics if name in measured and row.applies(name)] for row in rows}
    scope = Scope(board.setup, {row.cell.dataset: row.cohort for row in rows}, {c: m for c, m in metrics.items() if m})
    complete = not any(row.problems for row in rows)
    files = BaselineFiles(
        options,
        scope,
        [*board.view.methods, *METHODS],
        lambda cell: selected is not None or any(map(options.all, FILTERS)),
    )
    report = Report(board, stores, "", files.conclude(board, complete=complete), options.publish_images, against)
    print("\n".join([*report.lines(), *report.write(folder)]))
    return 0 if complete and not report.baseline.failed else 1
