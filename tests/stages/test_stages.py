import shutil
from itertools import combinations

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from skimage.metrics import peak_signal_noise_ratio

from cloakbench.catalog import METHODS, Cell
from cloakbench.diffusion import sample
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import LEVEL
from cloakbench.errors import BrokenRun, InputError
from cloakbench.metrics.build import build
from cloakbench.protections import metacloak, noise
from cloakbench.stages import Controls, Recorder
from cloakbench.stages.worker import Output
from cloakbench.store import code


def computed(run):
    outputs = {"protect": run.protect("mist", 8), "generate": run.trainer.clean(run.subject)}
    return {stage for stage, output in outputs.items() if output.fresh}


@pytest.fixture
def seeds_used(monkeypatch):
    """The seed of every generator that an action draws from, in order. The global generator must stay unused."""
    seeds, original = [], Draws.generators

    def spy(self, purpose):
        generators = original(self, purpose)
        seeds.extend(
            generator.initial_seed() % 2**32 for generator in generators
        )  # all that torch's CPU generator uses
        return generators

    def watch(action, *arguments):
        seeds.clear()
        state = torch.get_rng_state()
        action(*arguments)
        assert seeds
        assert torch.equal(torch.get_rng_state(), state)
        return list(seeds)

    monkeypatch.setattr(Draws, "generators", spy)
    return watch


def test_attack_and_victim_share_no_draws_and_every_method_meets_the_same_victim(stages, seeds_used):
    run = stages()
    assert run.worker.model  # building networks draws from the global generator
    attacks = {seed for method in METHODS for seed in seeds_used(run.protect, method, 8)}
    with_class_images = seeds_used(run.trainer.clean, run.subject)
    victims = [seeds_used(run.misuse, run.protect(method, 8)) for method in METHODS]
    assert attacks.isdisjoint(with_class_images)
    assert all(victim == victims[0] for victim in victims)
    assert set(victims[0]) < set(with_class_images)
    assert set(seeds_used(run.trainer.clean, run.subjects[1])).isdisjoint(with_class_images)


@pytest.mark.parametrize("method", METHODS)
def test_budget_0_returns_the_input(stages, method):
    run = stages()
    assert run.protect(method, 0).images["protected"] == run.subject.originals


def test_the_budget_is_checked_on_the_saved_files(stages, monkeypatch):
    monkeypatch.setattr(
        noise, "protect", lambda task, settings: (task.clean - (task.budget + 0.6) * LEVEL).clamp(-1, 1)
    )
    for _ in ("computed", "stored"):
        with pytest.raises(BrokenRun, match="changed by 9 levels, over the budget of 8"):
            stages().protect("noise", 8)


def test_the_victim_learns_from_the_images_it_is_given(stages):
    run = stages()
    outputs = [run.trainer.untuned(run.subject), run.trainer.clean(run.subject)]
    outputs += [run.misuse(run.protect("mist", budget)) for budget in (16, 0)]
    untuned, clean, protected, unchanged = (run.worker.cache.get(output.images["generated"]) for output in outputs)
    assert len({images.tobytes() for images in (untuned, clean, protected)}) == 3
    assert np.array_equal(clean, unchanged)


def test_a_stored_cell_loads_no_model(stages):
    for expected in (True, False):
        run = stages()
        generated = run.misuse(run.protect("mist", 8))
        assert run.scorer.generation(generated, run.subject).fresh is expected
        assert bool(run.worker._models) is expected


@pytest.mark.parametrize(
    ("change", "recomputed"),
    [
        ("--set method.advdm.steps=1 --subjects 1 --metrics ssim", set()),
        ("--set method.mist.steps=1", {"protect"}),
        ("--set dataset.faces.attack_prompt=x", {"protect"}),
        ("--set dataset.faces.class_prompt=x", {"generate"}),
        ("--set dataset.faces.instance_prompt=x", {"generate"}),
        ("--set train.lr=1e-4", {"generate"}),
        ("--set sample.guidance=3", {"generate"}),
        ("--set precision=bf16", {"generate"}),
        ("--seed 1", {"protect", "generate"}),
        ("--set size=32", {"protect", "generate"}),
    ],
)
def test_a_changed_setting_is_never_served_the_old_result(stages, change, recomputed):
    computed(stages())
    assert computed(stages(change)) == recomputed


def test_other_weights_or_pictures_at_the_same_path_are_never_served_the_old_result(
    stages, pocket, photographs, tmp_path
):
    folder = shutil.copytree(pocket.model.source, tmp_path / "model")
    command_line = f"--preset pocket --model={folder} --data faces={tmp_path}/cat --subjects 1"
    photographs(tmp_path / "cat")
    assert [computed(stages(command_line)), computed(stages(command_line))] == [{"protect", "generate"}, set()]

    photographs(tmp_path / "cat", 1, "coffee")
    assert computed(stages(command_line)) == {"protect", "generate"}

    file = folder / "unet/diffusion_pytorch_model.safetensors"
    save_file({key: weight * 1.001 for key, weight in load_file(file).items()}, file)
    assert computed(stages(command_line)) == {"protect", "generate"}


def test_diverged_fine_tuning_fails_once_for_all_cells(stages, monkeypatch):
    run = stages("--set train.lr=0.1 --set train.steps=10")
    for _ in ("the first cell", "the next"):
        recorder = Recorder(run.worker.plan, run.worker.progress)
        Controls(run.trainer, run.scorer, recorder).measure([run.subject], wait=True)
        with pytest.raises(BrokenRun, match="clean-faces person00: fine-tuning diverged"):
            recorder.raise_failures()
        monkeypatch.setattr(run.trainer, "clean", lambda subject: pytest.fail("trained again"))


def test_code_edited_as_the_run_starts_is_not_stored_under_the_old_key(stages, monkeypatch):
    run = stages()
    monkeypatch.setitem(code.SOURCES, code.PACKAGE / "protections/mist.py", b"# what the key was made of")
    with pytest.raises(BrokenRun, match=r"mist\.py was edited"):
        run.protect("mist", 8)


def test_class_images_are_made_once_and_the_victim_has_its_own(stages, monkeypatch):
    made, original = [], sample.sample

    def spy(model, prompt, draws, **options):
        made.append(draws.stage)
        return original(model, prompt, draws, **options)

    monkeypatch.setattr(sample, "sample", spy)
    for index, method in enumerate(("aspl", "fsgm")):
        run = stages()
        run.protect(method, 8)
        run.trainer.clean(run.subjects[index])
    assert made == ["surrogate class images", "victim class images", "victim sampling", "victim sampling"]


@pytest.mark.parametrize(
    ("change", "recomputed"),
    [
        ("--set train.lr=1e-4 --set train.class_images=3 --set dataset.faces.attack_prompt=x", False),
        ("--set dataset.faces.instance_prompt=x", True),
        ("--set method.fsgm.prompts.faces.class_prompt=x", True),
        ("--set method.all.train.class_jpeg=true", True),
    ],
)
def test_a_surrogate_depends_on_its_own_settings_and_not_the_victims(stages, change, recomputed):
    before, after = stages().protect("fsgm", 8), stages(change).protect("fsgm", 8)
    assert after.fresh is recomputed
    assert (before.images != after.images) is recomputed


def test_other_support_images_recompute_only_the_methods_that_use_them(stages, photographs, tmp_path):
    files, options = photographs(tmp_path / "cat"), f"--data faces={tmp_path}/cat --subjects 1"
    for expected in ([True, True], [True, False]):
        assert [stages(options).protect(method, 8).fresh for method in ("aspl", "metacloak")] == expected
        shutil.copy(photographs(tmp_path / "cup", 1, "coffee")[0], files[-1])
    files[-1].unlink()
    with pytest.raises(InputError, match=r"aspl, fsgm, simac cannot run .* lack: cat\..*--method advdm,metacloak,"):
        stages(options)
    assert stages(f"{options} --method metacloak").subject.support is None


@pytest.mark.parametrize(("fault", "snapshots_left"), [(KeyboardInterrupt, 2), (MemoryError, 0)])
def test_an_interrupted_metacloak_resumes_to_the_same_result(stages, monkeypatch, tmp_path, fault, snapshots_left):
    whole, visits, original = stages(store="other").protect("metacloak", 8), [], metacloak.visit

    def visit(task, settings, number, *rest):
        visits.append(number)
        if visits == [0, 1]:
            raise fault
        return original(task, settings, number, *rest)

    monkeypatch.setattr(metacloak, "visit", visit)
    with pytest.raises(fault):
        stages().protect("metacloak", 8)
    snapshots = list(tmp_path.glob("store/cache/scratch/*/*/snapshots/*"))
    assert len(snapshots) == snapshots_left
    for file in snapshots:
        file.write_bytes(file.read_bytes()[:-9])
    resumed = stages().protect("metacloak", 8)
    assert (resumed.images, resumed.seconds) == (whole.images, {})
    assert visits == [0, 1, 1]
    assert not list(tmp_path.glob("store/cache/scratch/*/*"))


@pytest.mark.parametrize(("setting", "role"), [("references", "references"), ("originals", "originals")])
def test_gen_psnr_compares_with_the_set_that_the_settings_name(stages, setting, role):
    run = stages(f"--set compare_with={setting}")
    generated = Output({}, True, images={"generated": run.subject.support})
    images, against = (run.worker.cache.get(getattr(run.subject, name)) for name in ("support", role))
    assert run.scorer.generation(generated, run.subject).scores == {"gen_psnr": build("gen_psnr", [])(images, against)}


def test_a_worker_passes_over_a_control_that_is_being_made_and_returns_to_it(stages):
    first, second, seen = stages(), stages(), []
    clean = first.trainer.clean

    def interrupted(subject):
        second.controls.measure(second.subjects, wait=False)
        seen.extend((record.cell.method, record.subject) for record in second.records.load())
        return clean(subject)

    first.trainer.clean = interrupted
    first.controls.measure([first.subject], wait=True)
    assert seen == [("untuned", "person00"), ("clean", "person01"), ("untuned", "person01")]
    second.controls.measure(second.subjects, wait=True)
    assert len(second.records.load()) == 4
    assert [timing.stage for timing in second.recorder.books.timings].count("train") == 1


def test_a_run_that_measures_less_keeps_the_other_scores(stages):
    for metrics in ("psnr", "ssim"):
        run = stages(f"--metrics {metrics}")
        with run.recorder.record(Cell("noise", "faces", 8), run.subject) as record:
            record.add(run.scorer.perceptibility(record.add(run.protect("noise", 8)), run.subject))
    (record,) = run.records.load()
    assert set(record.scores) == {"psnr", "ssim"}

    # After an upgrade too, but marked until everything has been measured again.
    for scores, older in (({"psnr": 1}, ["ssim"]), ({"psnr": 2}, ["ssim"]), ({"psnr": 1, "ssim": 1}, [])):
        run.records.save(record.model_copy(update={"code": "newer", "scores": scores}))
        assert [(saved.scores, saved.older_scores) for saved in run.records.load()] == [(record.scores | scores, older)]


def test_a_failure_is_the_newest_record_but_does_not_destroy_the_last_scores(stages):
    run = stages()
    for fails, expected in ((False, [None]), (True, [None, "no luck"]), (False, [None])):
        with run.recorder.record(Cell("noise", "faces", 8), run.subject):
            if fails:
                raise BrokenRun("no luck")
        assert [record.failure for record in run.records.load()] == expected


def test_a_non_finite_score_fails(stages, monkeypatch):
    run = stages()
    monkeypatch.setattr("cloakbench.metrics.pixels.psnr", lambda: lambda a, b: float("nan"))
    with pytest.raises(BrokenRun, match="psnr came out as nan"):
        run.scorer.perceptibility(run.protect("noise", 8), run.subject)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("--dataset vggface2", "--data vggface2=DIR"),
        ("--data faces=nowhere", "nowhere: No such file"),
        ("--data faces=nowhere --model=nothing", "(?s)nowhere.*nothing is not on disk"),
        ("--subjects 101", "has 100 subjects"),
        ("--set method.mist.steps=many", "method.mist.steps = 'many'"),
        ("--set method.mist.rounding=floor", "budget_offset must be -1"),
        ("--set method.aspl.budget_offset=1", "more than the budget"),
        ("--set method.metacloak.raw_pixels=true", "would wreck a surrogate"),
        ("--set method.simac.search.window=101", "could remove every timestep"),
        ("--set method.fsgm.train.class_steps=1000", "method.fsgm.train.class_steps = 1000"),
        ("--metrics liqe", "at least 224 px"),
        ("--metrics fd_dino --set sample.images=1", "at least 2 generated images"),
        ("--set sample.steps=1000", "sample.steps = 1000"),
        ("--set size=24 --metrics lpips", "at least 31 px"),
        ("--set weights=nowhere", "nowhere"),
        (f"--set 'dataset.faces.class_prompt={'a ' * 20}'", "Shorten it"),
    ],
)
def test_preflight_refuses(stages, command_line, message):
    with pytest.raises(InputError, match=message):
        stages(command_line)


def test_the_prediction_type_is_part_of_every_key(stages, pocket, noise_model, tmp_path):
    folder = shutil.copytree(pocket.model.source, tmp_path / "model")
    noise_model.sampler.save_pretrained(folder / "scheduler")
    for prediction in ("epsilon", "v_prediction"):
        run = stages(f"--preset pocket --model={folder} --set model.prediction={prediction}")
        assert computed(run) == {"protect", "generate"}


def test_identical_images_from_new_code_reuse_the_later_stages(stages, monkeypatch):
    def fresh():
        run = stages()
        protected = run.protect("mist", 8)
        later = run.scorer.perceptibility(protected, run.subject), run.misuse(protected)
        return [output.fresh for output in (protected, *later)]

    assert fresh() == [True, True, True]
    monkeypatch.setattr("cloakbench.stages.method.protect_code", lambda method: "edited")
    assert fresh() == [True, False, False]


def test_a_new_metric_or_subject_computes_only_that(stages):
    def fresh(options):
        run = stages(options)
        outputs = [run.surrogate.protect(subject, "noise", 8) for subject in run.subjects]
        entries = (
            run.scorer.entry(name, outputs[0].images["protected"], run.subject) for name in run.worker.plan.metrics
        )
        return [output.fresh for output in outputs], [entry.fresh for entry in entries]

    fresh("--subjects 1 --metrics psnr")
    assert fresh("--subjects 2 --metrics psnr,ssim") == ([False, True], [False, True])


def test_the_probes_are_0_for_the_originals_and_see_what_each_method_aims_at(stages):
    run = stages("--metrics loss_gain,latent_shift --set method.all.steps=10")
    none, noise, advdm, photoguard = (
        run.scorer.perceptibility(run.protect(method, budget), run.subject).scores
        for method, budget in (("noise", 0), ("noise", 8), ("advdm", 8), ("photoguard", 8))
    )
    assert none == {"loss_gain": 0, "latent_shift": 0}
    assert advdm["loss_gain"] > 3 * abs(noise["loss_gain"])
    assert photoguard["latent_shift"] > 2 * noise["latent_shift"] > 0


def test_a_variant_meets_the_same_draws_as_its_dataset(stages):
    def outputs(dataset):
        run = stages("--set dataset.pooled.variant_of=faces --set dataset.pooled.pool=12", dataset, dataset)
        return run.protect("aspl", 8).images, run.trainer.clean(run.subject).images

    assert outputs("pooled") == outputs("faces")


def test_the_training_sets_consistency_is_the_mean_over_its_six_pairs(stages, face):
    run = stages("--metrics psnr,ssim,ciede2000")
    traits = run.scorer.training_set(run.subject).training_set
    expected = np.mean([peak_signal_noise_ratio(a, b) for a, b in combinations(face.protect, 2)])
    assert list(traits) == ["psnr", "ssim"]
    assert traits["psnr"] == pytest.approx(expected, abs=1e-3)
