"""The benchmark: one case per method, dataset, budget and adversary."""

from cloakbench.catalog import Cell
from cloakbench.stages import Controls, Recorder, Regressions, Scorer, Subject, Surrogate, Trainer


def test_cell(
    cell: Cell,
    dataset: list[Subject],
    surrogate: Surrogate,
    trainer: Trainer | None,  # None under `--until protect`
    scorer: Scorer,
    controls: Controls,
    recorder: Recorder,
    regressions: Regressions,
) -> None:
    controls.measure(dataset, wait=False)
    for subject in dataset:
        with recorder.record(cell, subject) as record:
            protected = record.add(surrogate.protect(subject, cell.method, cell.budget))
            record.add(scorer.perceptibility(protected, subject))
            if trainer:
                purified = record.add(trainer.purify(subject, protected))
                generated = record.add(trainer.personalize(subject, purified))
                record.add(scorer.generation(generated, subject))
    controls.measure(dataset, wait=True)
    recorder.raise_failures()
    regressions.check()
