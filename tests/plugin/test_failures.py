"""A broken run must never look like a result."""

SELECTION = "--dataset faces --method noise --budget 4,8 --until protect --metrics psnr"

SPOIL = """
import os
from cloakbench.errors import BrokenRun
from cloakbench.stages import Surrogate
protect = Surrogate.protect
def spoiled(self, subject, method, budget):
    if budget == 8 and subject.name == {subject!r}:
        {action}
    return protect(self, subject, method, budget)
Surrogate.protect = spoiled
"""


def test_one_failed_subject_fails_its_cell_and_no_other(bench, workers):
    bench.patch(SPOIL.format(subject="person00", action="raise BrokenRun('over the budget')"))
    result = bench.run(f"{SELECTION} {workers}")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["noise-faces-eps08 person01: protect *", "*noise * failed"])
    assert set(bench.results().budget) == {4}
    assert "person00: over the budget" in bench.page()


def test_a_dead_worker_fails_its_cell_even_if_it_passed_before(bench):
    bench.run(SELECTION).assert_outcomes(passed=2)
    bench.patch(SPOIL.format(subject="person01", action="os._exit(9)"))
    bench.run(f"{SELECTION} -n 2").assert_outcomes(passed=1, failed=1)
    assert set(bench.results().budget) == {4}
    assert "person01: the worker process died" in bench.page()


def test_an_interrupted_run_reports_what_finished(bench):
    bench.patch(SPOIL.format(subject="person01", action="raise KeyboardInterrupt"))
    result = bench.run(SELECTION)
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*no result came from noise-faces-eps08*"])
    assert set(bench.results().budget) == {4}
    assert "no result for person01" in bench.page()


def test_a_cell_that_never_reports_fails_the_run(bench, workers):
    bench.patch("\ndef pytest_runtest_protocol(item):\n    return 'eps08' in item.name or None\n")
    result = bench.run(f"{SELECTION} {workers}")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["FAILED: no result came from noise-faces-eps08."])
