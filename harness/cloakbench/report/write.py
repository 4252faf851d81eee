"""A report folder. It gets published, so by default it holds no picture from or of a user's folder."""

import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from cloakbench.analysis.baseline_files import Outcome
from cloakbench.analysis.differences import differences_from, resolve_method
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.results import Results
from cloakbench.report import documents, export, text
from cloakbench.report.gallery import Gallery
from cloakbench.report.pages import render_pages, render_private_gallery
from cloakbench.report.reproduce import command
from cloakbench.report.tables import study_tables
from cloakbench.store.cache import Cache
from cloakbench.store.files import write_atomically
from cloakbench.store.records import manifest_file

NOT_IN_EVERY_REPORT = ("method-*.html", "differences.csv", "robustness.csv")


@dataclass(frozen=True)
class Report:
    board: Leaderboard
    stores: list[Path]
    partial: str = ""  # why the run has not done all that it was asked to
    baseline: Outcome = field(default_factory=Outcome)
    publish_images: bool = False
    against: str | None = None

    @cached_property
    def results(self) -> Results:
        return Results(self.board)

    @cached_property
    def differences(self) -> pd.DataFrame | None:
        everything = self.results.standings
        return differences_from(resolve_method(self.against, everything), everything) if self.against else None

    def lines(self) -> list[str]:
        """For the terminal."""
        tables = text.lines(self.results) if self.differences is None else text.differences(self.differences)
        moved = [line for regression in self.baseline.regressions for line in str(regression).splitlines()]
        return [*tables, *filter(None, [self.board.view.caveat, *moved, *self.baseline.lines, self.partial])]

    def write(self, folder: Path) -> list[str]:
        """Returns where things are, for the terminal."""
        board, results, caveat = self.board, self.results, self.board.view.caveat
        withheld = [name for name in board.datasets if not (board.view.cohorts[name].drawn or self.publish_images)]
        gallery = self._gallery(folder, [name for name in board.datasets if name not in withheld])
        tables, rerun = study_tables(results), command(board)
        files = {
            "results.csv": export.results_csv(board),
            "tables.csv": export.tables_csv(tables, caveat),
            "results.json": export.results_json(results, rerun, self.partial),
            "tables.md": documents.markdown(board, tables, self.partial),
            "tables.tex": documents.latex(board, tables, self.partial),
        }
        for name in board.datasets:
            places = (manifest_file(store, board.view.cohorts[name]) for store in self.stores)
            if manifest := next(filter(Path.is_file, places), None):
                files[f"manifest-{name}.json"] = manifest.read_text(encoding="utf-8")
        if results.robustness:
            files["robustness.csv"] = export.robustness_csv(results)
        if self.differences is not None:
            files["differences.csv"] = export.to_csv(self.differences, caveat)
        files |= render_pages(
            results,
            gallery,
            tables=tables,
            command=rerun,
            exports=list(files),
            withheld=withheld if self.stores else [],
            partial_because=self.partial,
            baseline=self.baseline,
            differences=self.differences,
        )
        gallery.remove_the_rest()
        for name, content in files.items():
            write_atomically(folder / name, content.encode())
        patterns = [*NOT_IN_EVERY_REPORT, *(f"manifest-{name}.json" for name in board.datasets)]
        for stale in (file for pattern in patterns for file in folder.glob(pattern) if file.name not in files):
            stale.unlink(missing_ok=True)
        return [*self._write_private_gallery(withheld), f"Report: {folder / 'index.html'}"]

    def _write_private_gallery(self, datasets: list[str]) -> list[str]:
        if not self.stores:
            return []
        folder = self.stores[0] / "gallery" / self.board.preset
        if not datasets:
            if self.publish_images:
                shutil.rmtree(folder, ignore_errors=True)
            return []
        gallery = self._gallery(folder, datasets)
        try:
            write_atomically(folder / "gallery.html", render_private_gallery(self.results, gallery).encode())
            gallery.remove_the_rest()
        except OSError as error:  # another lab's store may be read-only
            return [f"The gallery of your own pictures could not be written to {folder}: {error.strerror}."]
        return [
            f"Gallery of your own pictures, kept out of the report (see --publish-images): {folder / 'gallery.html'}"
        ]

    def _gallery(self, folder: Path, datasets: list[str]) -> Gallery:
        caches = [Cache(store) for store in self.stores]
        return Gallery(folder, caches, self.board.setup["size"], lambda s: bool(caches) and s.dataset in datasets)
