"""What can be benchmarked and measured. Importing this loads no torch, so collection and reports stay quick."""

from cloakbench.catalog.adversaries import PLAIN, PURIFIERS, TRAINERS, Purifier, plain_first
from cloakbench.catalog.cell import CELL_TEST, TO_BE_MEASURED, Cell
from cloakbench.catalog.methods import ALIASES, BUILT_IN, CONTROLS, METHODS, Method
from cloakbench.catalog.metrics import CONSISTENCY, METRICS, PRIMARY, QUALITY, Metric
from cloakbench.catalog.own import Own

__all__ = [
    "ALIASES",
    "BUILT_IN",
    "CELL_TEST",
    "CONSISTENCY",
    "CONTROLS",
    "METHODS",
    "METRICS",
    "PLAIN",
    "PRIMARY",
    "PURIFIERS",
    "QUALITY",
    "TO_BE_MEASURED",
    "TRAINERS",
    "Cell",
    "Method",
    "Metric",
    "Own",
    "Purifier",
    "plain_first",
]
