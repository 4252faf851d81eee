"""The unit of the benchmark."""

from dataclasses import dataclass

from cloakbench.catalog.adversaries import PLAIN
from cloakbench.catalog.methods import CONTROLS

CELL_TEST = "test_cell"
TO_BE_MEASURED = -1  # the budget of another program's images, until they have been read


@dataclass(frozen=True, order=True)
class Cell:
    """A method or a control, on one dataset at one budget, against one adversary."""

    method: str
    dataset: str
    budget: int = 0
    adversary: str = PLAIN

    @property
    def id(self) -> str:
        # Zero-padded, so that `-k eps01` does not select budgets 12 and 16, as `-k eps1` would.
        budget = [] if self.method in CONTROLS or self.budget == TO_BE_MEASURED else [f"eps{self.budget:02d}"]
        return "-".join([self.method, self.dataset, *budget, *[self.adversary] * (self.adversary != PLAIN)])
