"""What every method of a `--method-file` has to do. It takes seconds, on the pocket model."""

from typing import TYPE_CHECKING

from cloakbench.data.images import largest_change

if TYPE_CHECKING:
    from cloakbench.stages.conformance import Trial


def test_conformance(trial: "Trial") -> None:
    __tracebackhide__ = True
    protected, name = trial.protect(), trial.name
    change, drift = largest_change(protected, trial.clean), largest_change(protected, trial.protect())
    assert change > 0, f"{name} changed nothing"
    assert change <= trial.budget, f"{name} changed a value by {change} levels, at budget {trial.budget}"
    assert drift == 0, f"{name} gave other images the second time; take its random numbers from task.draws"
    if trial.has_objective:
        own, noise = trial.objective(protected), trial.objective(trial.protect("noise"))
        assert own > noise, f"{name} raises its objective to {own:.4g}, and random noise to {noise:.4g}"
