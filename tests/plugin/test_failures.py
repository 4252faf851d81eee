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
    result.stdout.fnmatch_lines(["*stopped early: interrupted*No result came from noise-faces-eps08*"])
    assert set(bench.results().budget) == {4}
    assert "left out: person01" in bench.page()


def test_sigterm_ends_a_run_with_a_report_and_the_next_resumes(bench, workers):
    controller = "os.getppid() if 'PYTEST_XDIST_WORKER' in os.environ else os.getpid()"
    action = f"os.path.exists('sent') or (open('sent', 'w'), sleep(3), os.kill({controller}, 15), sleep(60))"
    bench.patch("from time import sleep\n" + SPOIL.format(subject="person01", action=action))
    result = bench.run(f"{SELECTION} {workers}")
    assert result.ret == 2
    assert set(bench.results().budget) == {4}
    assert "The run stopped early: it was sent SIGTERM" in bench.page()

    result = bench.run(SELECTION)
    result.assert_outcomes(passed=2)
    assert [line.split(":")[0] for line in result.outlines if ": protect " in line] == ["noise-faces-eps08 person01"]
    assert "Partial" not in bench.page()


def test_running_out_of_memory_fails_one_subject_and_names_the_setting(bench):
    bench.patch(SPOIL.format(subject="person00", action="import torch; torch.empty(2**60, dtype=torch.uint8)"))
    bench.run(SELECTION).assert_outcomes(passed=1, failed=1)
    assert "person00: out of memory; lower the setting micro_batch" in bench.page()


FILL_THE_DISK = """
import errno, pathlib
write = pathlib.Path.write_bytes
def write_if_there_is_room(file, content):
    if os.path.exists("full") and ".cloakbench" in file.parts:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return write(file, content)
pathlib.Path.write_bytes = write_if_there_is_room
"""


def test_a_full_disk_stops_the_run_with_a_report(bench, workers):
    action = "__import__('time').sleep(3), open('full', 'w')"
    bench.patch(SPOIL.format(subject="person01", action=action) + FILL_THE_DISK)
    result = bench.run(f"{SELECTION} {workers}")
    result.assert_outcomes(passed=1, failed=1)
    assert set(bench.results().budget) == {4}
    assert "person01: the disk is full" in bench.page()
    assert "The run stopped early: the disk is full" in bench.page()
    assert not list(bench.path.glob("reports/pocket/.*"))


def test_a_cell_that_never_reports_fails_the_run(bench, workers):
    bench.patch("\ndef pytest_runtest_protocol(item):\n    return 'eps08' in item.name or None\n")
    result = bench.run(f"{SELECTION} {workers}")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["No result came from noise-faces-eps08."])
