import pytest

from cloakbench.config.load import load_preset
from cloakbench.plugin.workers import lease_gpu, limit_workers, worker_count

NO_TORCH = """
import sys
def pytest_unconfigure():
    assert not {"torch", "pandas"} & sys.modules.keys()
"""


def collected(bench, command_line):
    result = bench.run(f"--collect-only -q {command_line}", quick=False, cold=True)
    assert result.ret == 0
    return [line.partition("[")[2][:-1] for line in result.outlines if "::test_cell[" in line]


@pytest.mark.parametrize("method", load_preset("pocket").methods)
def test_a_methods_name_selects_its_8_cells_without_torch(bench, method):
    bench.patch(NO_TORCH)
    expected = [f"{method}-{name}-eps{budget:02d}" for name in ("faces", "paintings") for budget in (4, 8, 12, 16)]
    assert collected(bench, f"-k {method}") == expected


def test_fsmg_selects_fsgm(bench):
    assert collected(bench, "-k 'fsmg and faces and eps08'") == ["fsgm-faces-eps08"]


def test_exact_selection(bench):
    assert collected(bench, "--method noise --dataset paintings --budget 255,0") == [
        "noise-paintings-eps00",
        "noise-paintings-eps255",
    ]


def test_without_cells_the_plugin_does_nothing(bench, workers):
    bench.patch(NO_TORCH)
    bench.pytester.makepyfile(test_other="def test_sum(): assert 1 + 1 == 2")
    result = bench.run(f"test_other.py -k test_sum --store=store {workers}", quick=False, cold=True)
    assert result.ret == 0
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*leaderboard*")
    assert not (bench.path / "store").exists()
    assert not (bench.path / "reports").exists()


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("--method mst", "Did you mean 'mist'"),
        ("--data faces=photos", "3.jpg"),
        ("--preset pocket --model=nowhere", "nowhere is not on disk"),
        ("--metrics lpips", "Cannot measure lpips"),
        ("--report-dir=conftest.py/out", "--report-dir"),
    ],
)
def test_bad_input_is_reported_once_before_any_cell(bench, photographs, workers, command_line, message):
    photographs(bench.path / "photos" / "anna")[3].write_text("")
    result = bench.run(f"--subjects 1 {workers} {command_line}")
    output = "\n".join(result.outlines + result.errlines)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert output.count(message) == 1
    assert "Traceback" not in output
    assert not (bench.path / ".cloakbench/records").exists()


def test_a_scheduler_that_would_lose_cells_is_refused(bench):
    bench.run("-n 2 --dist loadgroup").stderr.fnmatch_lines(["*--dist loadgroup does not suit cells*"])


def test_each_worker_gets_a_gpu_of_its_own(pytester, monkeypatch, tmp_path, settings_from):
    monkeypatch.setattr("cloakbench.diffusion.device.gpu_ids", lambda: ["GPU-a", "GPU-b"])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first, second, replacement = (pytester.parseconfig() for _ in range(3))
    assert [lease_gpu(first), lease_gpu(second)] == ["cuda:0", "cuda:1"]
    first._ensure_unconfigure()
    monkeypatch.setattr("cloakbench.diffusion.device.choose_device", lambda setting: "cuda")
    crowd = pytester.parseconfig(*["--tx=popen"] * 3, "test_cells.py")
    assert limit_workers(crowd, settings_from("--set device=cuda:0")) is None
    assert "using 1 of 3 workers" in limit_workers(crowd, settings_from("--set device=gpu"))
    assert worker_count(crowd) == 1
    assert lease_gpu(replacement) == "cuda:0"


def test_no_more_workers_start_than_there_are_cores_but_only_for_cells(pytester, monkeypatch, pocket):
    monkeypatch.setattr("cloakbench.plugin.workers.cores", lambda: 2)
    assert limit_workers(pytester.parseconfig(*["--tx=popen"] * 3, "tests"), pocket) is None
    assert "using 2 of 3" in limit_workers(pytester.parseconfig(*["--tx=popen"] * 3, "test_cells.py"), pocket)


def test_fewer_workers_start_than_were_asked_for_if_gpus_are_short(bench):
    bench.patch(
        "import cloakbench.diffusion.device as device\n"
        "device.choose_device, device.gpu_ids = lambda setting: 'cuda', lambda: ['GPU-test-a', 'GPU-test-b']\n"
    )
    bench.run("-n 5 --set device=gpu -k nothing").stdout.fnmatch_lines(["created: 2/2 workers"])


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ("-k mitst -n 2", "Did you mean 'mist'?"),
        ("-k pid", "use --method pid"),
        ("-k 'mist and eps8'", "Did you mean 'eps08'?"),
    ],
)
def test_a_k_that_selects_nothing_is_explained(bench, options, hint):
    result = bench.run(options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "\n".join(result.outlines + result.errlines).count(hint) == 1
