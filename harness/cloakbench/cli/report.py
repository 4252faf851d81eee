"""`cloakbench report`: a leaderboard from the records of one store or several. It needs no model."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from cloakbench.analysis.baseline_files import BaselineFiles
from cloakbench.analysis.baselines import Scope
from cloakbench.analysis.borrowed import borrow, require_shown, standing_in
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.merge import FILTERS, Setup, merged, one_setup, require_agreement, selected, setup_id
from cloakbench.analysis.study import read_runs
from cloakbench.analysis.view import View
from cloakbench.catalog import CONTROLS, METHODS, Cell
from cloakbench.config.load import load_settings
from cloakbench.config.options import EXPERIMENT_OPTIONS, Options
from cloakbench.config.own_files import load_files
from cloakbench.errors import InputError
from cloakbench.report.write import Report
from cloakbench.store.files import require_writable


def report_stores(options: Options, stores: list[Path], setup: str | None, against: str | None) -> int:
    """Without settings, each dataset and method is shown as it was last run."""
    given, files = options.without(*FILTERS), [Path(file).expanduser().resolve() for file in options.all("method-file")]
    load_files(files)  # so that cells from before an edit are marked
    has_settings = any(given.all(flag[2:]) for flag in EXPERIMENT_OPTIONS if flag != "--method-file")
    settings = load_settings(given) if has_settings else None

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
    if borrowed := borrow(options.folders("records"), records[0].setup):
        theirs = View.of_settings(borrowed, settings, {}) if settings else View.of_records(borrowed)
        view = replace(view, methods=theirs.methods | view.methods, adversaries=theirs.adversaries | view.adversaries)
        for line in require_shown(borrowed, view, list(view.cohorts)):
            print(f"{line}.")
    shown = list(filter(view.shows, standing_in(records, borrowed, view)))
    board = Leaderboard.of(records[0].setup, selected(shown, options), view, ())
    return write_report(options, board, stores, None, against)


def report_study(options: Options, file: Path, against: str | None) -> int:
    if others := sorted(options.given.keys() - {"report-dir"}):
        raise InputError(f"--study-csv reads that file alone. Leave out --{others[0]}.")
    return write_report(options, read_runs(file), [], None, against)


def _setting(cell: Cell) -> tuple[str, str]:
    return cell.dataset, cell.adversary


def write_report(
    options: Options,
    board: Leaderboard,
    stores: list[Path],
    chosen: Collection[Cell] | None,
    against: str | None = None,
) -> int:
    """Returns the exit status: 1 if a cell has no result, or has moved from the baseline."""
    folder = options.report_dir(board.preset)
    require_writable(folder, "--report-dir")
    settings = set(map(_setting, chosen or ()))
    rows = [
        row
        for row in board.rows
        if chosen is None or row.cell in chosen or (row.cell.method in CONTROLS and _setting(row.cell) in settings)
    ]
    measured = [name for name in board.metrics if any(name in row.scores for row in rows)]
    metrics = {
        row.cell: [name for name in row.metrics if name in measured and row.applies(name)]
        for row in rows
        if not row.source
    }
    scope = Scope(board.setup, {row.cell.dataset: row.cohort for row in rows}, {c: m for c, m in metrics.items() if m})
    complete = not any(row.problems for row in rows)
    files = BaselineFiles(
        options,
        scope,
        [*board.view.methods, *METHODS],
        lambda cell: chosen is not None or any(map(options.all, FILTERS)),
    )
    stores = [*stores, *options.folders("records").values()]
    report = Report(board, stores, "", files.conclude(board, complete=complete), options.publish_images, against)
    print("\n".join([*report.lines(), *report.write(folder)]))
    return 0 if complete and not report.baseline.failed else 1
