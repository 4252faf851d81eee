"""`--method-file`."""

import numpy as np
import pytest
import torch

from cloakbench.api import ascend, protection
from cloakbench.errors import BrokenRun, InputError
from cloakbench.notebook import Bench, load_results
from cloakbench.stages import Trainer
from cloakbench.store.upkeep import prune

pytestmark = pytest.mark.usefixtures("forget_own_code")

HEAD = "import numpy as np\nimport torch\nfrom cloakbench.api import *\n\n"


def method(body, name="mine", decorator="@protection(steps=2, step_levels=1.0)"):
    return f"{decorator}\ndef {name}(task, settings):\n    {body}\n"


@pytest.fixture
def enrolled(stages, tmp_path):
    def make(source=None, options="--method mine"):
        if source:
            (tmp_path / "mine.py").write_text(HEAD + source)
        return stages(f"--method-file={tmp_path}/mine.py {options}")

    return make


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return task.clean[:1]", r"shape \(1, 3, 64, 64\)"),
        ("return (task.clean + 1) * 127.5", r"outside \[-1, 1\]"),
        ("return (task.clean + 1) / 2", "over the budget of 8"),
        ("return task.clean.half()", "torch.float16, not a tensor of torch.float32"),
        ("return to_pixels(task.clean)", "ndarray, not a tensor"),
        ("pass", "NoneType, not a tensor"),
        ("return task.clean * torch.nan", "not finite"),
        ("return task.clean.mul_(0.5)", "over the budget"),
        ("Surrogate(task, None)", "no class images"),
    ],
)
def test_a_wrong_result_names_the_method(enrolled, body, message):
    with pytest.raises(BrokenRun, match=f"method mine: .*{message}"):
        enrolled(method(body)).protect("mine", 8)


@pytest.mark.parametrize(
    "damage",
    [
        "task.model.unet.conv_in.weight.data[0, 0, 0, 0] += 1e-3",
        "task.model.vae.requires_grad_()",
        "task.model.text_encoder.train()",
        "task.model.unet.conv_out.register_forward_hook(lambda m, i, out: -out)",
        "task.model.vae.encoder.conv_in.weight.mul_(2); raise ValueError",
    ],
)
def test_altering_the_shared_model_fails_the_method_and_spoils_no_other(enrolled, stages, damage):
    run = enrolled(method(f"{damage}; return task.clean"), "--method mine,advdm")
    with pytest.raises(BrokenRun, match="method mine altered the shared model"):
        run.protect("mine", 8)
    assert run.protect("advdm", 8).images == stages(store="other").protect("advdm", 8).images


def test_edits_to_it_its_modules_or_its_files_recompute_and_nothing_else_does(enrolled, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/outer.py").write_text("from .inner import LEVELS")
    (inner := tmp_path / "parts/inner.py").write_text("LEVELS = 1")
    (data := tmp_path / "target.txt").write_text("a")
    body = "from parts.outer import LEVELS; return project(task, task.clean + LEVELS * LEVEL)"
    source = method(body, decorator="@protection(steps=1, step_levels=1.0, files=['target.txt'])")
    first = enrolled(source).protect("mine", 8)

    (tmp_path / "unrelated.py").write_text("x = 1")
    prune(tmp_path / "store", everything=False)
    assert not enrolled(f"# A comment\n{source}").protect("mine", 8).fresh
    inner.write_text("LEVELS = 1 + 1")
    assert enrolled().protect("mine", 8).images != first.images
    data.write_text("b")
    assert enrolled().protect("mine", 8).fresh
    assert enrolled(source.replace("+ LEVELS", "- LEVELS")).protect("mine", 8).fresh
    assert enrolled(options="--method mine --set 'dataset.faces.instance_prompt=sks person'").protect("mine", 8).fresh


def test_the_global_generators_are_seeded_for_it(enrolled, stages, tmp_path):
    run = enrolled(method("return project(task, task.clean + torch.randn_like(task.clean) * np.random.rand())"))
    again = stages(f"--method-file={tmp_path}/mine.py --method mine", store="other")
    assert run.protect("mine", 8).images == again.protect("mine", 8).images


def test_it_joins_the_grid_and_has_settings_variants_and_a_surrogate(enrolled):
    source = """
class Settings(WithSurrogate):
    sign: float = 1.0

@protection(steps=2, step_levels=1.0, needs_support=True)
def mine(task, settings: Settings):
    surrogate = Surrogate(task, settings.train)
    surrogate.train(task.support)
    attack = surrogate.as_task()
    D = denoising_loss(attack, task.prompts.instance_prompt)
    return ascend(attack, lambda x, draws: settings.sign * D(attack.model.encode(x), draws), task.clean, settings)
"""
    run = enrolled(source, "--set method.mine_down.variant_of=mine --set method.mine_down.sign=-1.0")
    assert run.worker.plan.settings.methods[-2:] == ["simac", "mine"]
    assert run.protect("mine", 8).images != run.protect("mine_down", 8).images
    with pytest.raises(InputError, match=r"Did you mean 'method\.mine\.sign'"):
        enrolled(options="--set method.mine.sing=2")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (method("pass", "mist"), "named 'mist' is built in"),
        (method("pass") * 2, "named 'mine' is defined in .*mine.py too"),
        (method("pass", "Mine"), "Rename method 'Mine'"),
        (method("pass", "clean"), "a control's name"),
        (method("pass", "my_mist"), "`-k mist`"),
        (method("pass", decorator="@protection"), "with parentheses"),
        (method("pass", decorator="@protection()"), "mine has no default for steps, step_levels"),
        (method("pass", decorator="@protection(step=1)"), "Did you mean 'method.mine.steps'"),
        (method("pass", decorator=""), "enrols nothing"),
        ("@protection()\ndef mine(images): pass", r"mine must take \(task, settings\)"),
        ("import no_such_module", "line 5: ModuleNotFoundError"),
        ("def (", "SyntaxError.*line 5"),
        ("@metric(kind='generation', better='lower')\ndef psnr(a, b): pass", "named 'psnr' is built in"),
    ],
)
def test_a_file_that_cannot_be_enrolled_says_why(enrolled, source, message):
    with pytest.raises(InputError, match=message):
        enrolled(source)


def test_a_metric_and_a_purifier_are_added_the_same_way(enrolled):
    source = """
@metric(kind="perceptibility", better="lower")
def mean_change(images, originals):
    return np.abs(images.astype(int) - originals).mean()

@purifier()
def coarse(images, job, *, step: Count = 16):
    return images // step * step
"""
    options = "--method noise --adversary coarse --set purifier.coarse.step=32 --metrics mean_change"
    run = enrolled(source, options)
    protected = run.protect("noise", 8)
    assert 7 < run.scorer.perceptibility(protected, run.subject).scores["mean_change"] <= 8
    purified = Trainer(run.worker, "coarse").purify(run.subject, protected)
    assert not (run.worker.cache.get(purified.images["training"]) % 32).any()

    broken = enrolled(source.replace(".mean()", "").replace("// step", "/ step"), options)
    with pytest.raises(BrokenRun, match="metric mean_change returned ndarray"):
        broken.scorer.perceptibility(protected, run.subject)
    with pytest.raises(BrokenRun, match="purifier coarse returned float64"):
        Trainer(broken.worker, "coarse").purify(run.subject, protected)


def test_a_notebook_gets_a_runs_numbers_and_never_a_stale_result(stages, quick_config, tmp_path):
    bench, run = Bench(config=quick_config, dataset="faces", store=tmp_path / "notebook"), stages()
    subject, protected = bench.subjects[0], run.protect("mist", 8)
    expected = run.scorer.perceptibility(protected, subject).scores
    expected |= run.scorer.generation(run.misuse(protected), subject).scores
    assert bench.score(subject, bench.protect(subject, "Mist", 8)) == expected

    @protection(steps=1, step_levels=1.0)
    def mine(task, settings):
        return ascend(task, lambda x, draws: sign * x.sum(dim=(1, 2, 3)), task.clean, settings)

    for sign in (1, -1):
        change = bench.protect(subject, mine, 8, steps=1, step_levels=3.0).astype(int) - bench.images(subject)
        assert np.median(change) == 3 * sign
    with pytest.raises(InputError, match="Give uint8 images"):
        bench.score(subject, torch.zeros(4, 3, 64, 64))


def test_development_subjects_are_never_reported_ones(stages, tmp_path):
    reported, dev = stages("--subjects 3"), stages("--split dev --set dev_from=3")
    assert [subject.name for subject in dev.subjects] == ["person03", "person04"]
    assert stages("--split dev").subject.name == "person50"
    for run in (reported, dev):
        run.controls.measure(run.subjects, wait=True)
    assert set(load_results(tmp_path / "store").subject) == {"person00", "person01", "person02"}
    assert set(load_results(tmp_path / "store", split="dev").subject) == {"person03", "person04"}
    with pytest.raises(InputError, match="person02 of faces was reported"):
        stages("--split dev --set dev_from=2 --seed 1")
    with pytest.raises(InputError, match="person03 of faces was used for development"):
        stages("--subjects 4")
    with pytest.raises(InputError, match="come after the first 100"):
        stages("--split dev --set dev_from=100")


def test_a_module_that_the_file_puts_on_the_path_is_watched(enrolled, tmp_path):
    (tmp_path / "lib").mkdir()
    source = f"import sys\nsys.path.insert(0, '{tmp_path}/lib')\nfrom amount import LEVELS\n"
    results = []
    for levels in ("1", "1 + 1"):
        (tmp_path / "lib/amount.py").write_text(f"LEVELS = {levels}")
        results.append(
            enrolled(source + method("return project(task, task.clean + LEVELS * LEVEL)")).protect("mine", 8)
        )
    assert results[0].images != results[1].images
    assert not enrolled().protect("mine", 8).fresh


def test_two_files_cannot_have_helpers_of_one_name(settings_from, tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helper.py").write_text(f"NAME = {name!r}")
        (tmp_path / name / "mine.py").write_text(f"{HEAD}import helper\n{method('pass', name)}")
    with pytest.raises(InputError, match=r"two/mine\.py imports helper, but another module"):
        settings_from(f"--method-file={tmp_path}/one/mine.py --method-file={tmp_path}/two/mine.py")


def test_its_own_defaults_win_over_the_presets_and_no_setting_hides_a_file(settings_from, tmp_path):
    (tmp_path / "target.png").touch()
    source = """
class Settings(WithSurrogate):
    target: str = "none"

@protection(steps=1, step_levels=1.0, precision="bf16", train={"lr": 0.25})
def mine(task, settings: Settings): pass
"""
    (file := tmp_path / "mine.py").write_text(HEAD + source)
    table = settings_from(f"--method-file={file}").method["mine"]
    assert (table["precision"], table["train"]["lr"], table["train"]["class_images"]) == ("bf16", 0.25, 32)
    for target in ("target.png", tmp_path / "target.png"):
        with pytest.raises(InputError, match=r"method\.mine\.target names a file"):
            settings_from(f"--method-file={file} --set method.mine.target={target}")
    file.write_text(HEAD + source.replace("steps=1", "files=['target.png'], steps=1"))
    assert settings_from(f"--method-file={file} --set method.mine.target=target.png")
