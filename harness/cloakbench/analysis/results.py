"""Everything that a report says about one leaderboard, each part worked out once."""

from dataclasses import dataclass
from functools import cached_property

from cloakbench.analysis import samples, standings, tradeoff
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.robustness import Robustness, robustness
from cloakbench.analysis.standings import Standings


@dataclass(frozen=True)
class Results:
    board: Leaderboard

    @cached_property
    def by_dataset(self) -> dict[str, list[Standings]]:
        return {dataset: standings.by_budget(self.board, dataset) for dataset in self.board.datasets}

    @cached_property
    def standings(self) -> list[Standings]:
        return [one for budgets in self.by_dataset.values() for one in budgets]

    @cached_property
    def averages(self) -> dict[str, Standings]:
        """Pooling hides reversals, so these belong in the study's tables and nowhere else."""
        return {dataset: standings.averaged(self.board, budgets) for dataset, budgets in self.by_dataset.items()}

    @cached_property
    def tradeoffs(self) -> dict[str, tradeoff.Tradeoff]:
        return {name: found for name, budgets in self.by_dataset.items() if (found := tradeoff.tradeoff(budgets))}

    @cached_property
    def robustness(self) -> list[Robustness]:
        return robustness(self.board)

    @cached_property
    def agreements(self) -> list[tradeoff.Agreement]:
        return tradeoff.agreements(self.standings)

    @cached_property
    def correlations(self) -> dict[str, samples.Correlations]:
        return {name: found for name in self.by_dataset if (found := samples.correlations(self.board, name))}

    @cached_property
    def variances(self) -> dict[str, samples.Variance]:
        return {
            name: found
            for name, budgets in self.by_dataset.items()
            if (found := samples.variance(standings.usual_budgets(budgets)))
        }

    @cached_property
    def variants(self) -> list[samples.Variants]:
        return samples.variants(self.board, {name: budgets[0].primary for name, budgets in self.by_dataset.items()})
