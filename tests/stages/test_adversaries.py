import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from cloakbench.catalog import PURIFIERS, TRAINERS
from cloakbench.config.prompts import VictimPrompts
from cloakbench.errors import InputError
from cloakbench.stages import Trainer
from cloakbench.stages.estimate import estimate
from cloakbench.stages.pending import find_pending


@pytest.fixture
def against(stages):
    """The stages, with an adversary that has these settings."""

    def make(*settings, more=""):
        options = " ".join(f"--set 'adversary.mine.{setting}'" for setting in settings)
        run = stages(f"--method noise --budget 8 --adversary dreambooth,mine {options} {more}")
        run.plain, run.trainer = run.trainer, Trainer(run.worker, "mine")
        return run

    return make


@pytest.mark.parametrize("preset", ["pocket", "full", "paper"])
def test_every_purifier_and_trainer_is_an_adversary_of_every_preset(settings_from, preset):
    settings = settings_from(f"--preset {preset} --adversary standard")
    assert {adversary.purifier for adversary in settings.adversary.values()} == {None, *PURIFIERS}
    assert {adversary.trainer for adversary in settings.adversary.values()} == set(TRAINERS)
    assert {"dreambooth", "jpeg75", "gauss", "lora"} <= set(settings.adversaries)


def test_ids_name_the_adversary_unless_it_is_the_plain_one(settings_from):
    cells = settings_from("--method mist --dataset faces --budget 8 --adversary JPEG75,dreambooth").cells
    assert [cell.id for cell in cells] == ["mist-faces-eps08", "mist-faces-eps08-jpeg75"]


def test_the_clean_control_is_purified_too_with_the_same_noise(against):
    run = against("purifier=gauss", "purify.sigma_levels=3")
    protected, get = run.protect("noise", 8), run.worker.cache.get
    attacked, clean = run.trainer.purify(run.subject, protected), run.trainer.clean(run.subject)
    pairs = (attacked, protected.images["protected"]), (clean, run.subject.originals)
    first, second = (get(output.images["training"]).astype(int) - get(source) for output, source in pairs)
    assert first.std() > 2
    assert (first == second).mean() > 0.9  # all but where they are clipped
    assert clean.images["generated"] != run.plain.clean(run.subject).images["generated"]
    assert [trainer.untuned(run.subject).fresh for trainer in (run.trainer, run.plain)] == [True, False]


def test_images_that_were_found_clean(against):
    run = against("clean_images=1")
    protected, get = run.protect("noise", 8), run.worker.cache.get
    training = get(run.trainer.purify(run.subject, protected).images["training"])
    assert np.array_equal(training[:1], get(run.subject.originals)[:1])
    assert np.array_equal(training[1:], get(protected.images["protected"])[1:])


@pytest.mark.parametrize(
    ("setting", "untuned_too"),
    [
        ("seed=1", True),
        ("identifier=ohwx", True),
        ("instance_prompt=a dslr photo of {subject}", True),
        ('sample_prompts=["a painting of {subject}"]', True),
        ("class_prompt=a photo", False),
        ("train.lr=0.002", False),
        ("trainer=lora", False),
    ],
)
def test_each_mismatch_changes_what_it_should(against, setting, untuned_too):
    run = against(setting)
    assert run.trainer.clean(run.subject).images != run.plain.clean(run.subject).images
    assert (run.trainer.untuned(run.subject).images != run.plain.untuned(run.subject).images) == untuned_too


def test_several_prompts_take_turns_two_images_at_a_time(against):
    run = against('sample_prompts=["{prompt}", "a painting of {subject}"]', more="--set sample.images=4")
    mixed, plain = (run.worker.cache.get(t.untuned(run.subject).images["generated"]) for t in (run.trainer, run.plain))
    assert (np.abs(mixed.astype(int) - plain).max(axis=(1, 2, 3)) > 1).tolist() == [False, False, True, True]


def test_another_identifier_replaces_whole_words_only(settings_from):
    settings = settings_from("--set 'dataset.faces.instance_prompt=desks of SKS person'")
    prompts = VictimPrompts.of(settings.adversary["ohwx"], settings.dataset["faces"])
    assert (prompts.instance_prompt, *prompts.sample_prompts) == ("desks of ohwx person",) * 2


def test_a_victim_of_its_own_counts_by_its_content_and_leaves_the_protection_alone(against, pocket, tmp_path):
    folder = shutil.copytree(pocket.model.source, tmp_path / "victim")
    run = against(f"model={folder}")
    protected, same = run.protect("noise", 8), run.trainer.clean(run.subject).images
    assert same == run.plain.clean(run.subject).images

    weights = load_file(file := next(folder.glob("unet/*.safetensors")))
    save_file(weights | {"conv_out.bias": weights["conv_out.bias"] + 0.1}, file)
    other = against(f"model={folder}")
    assert other.trainer.clean(other.subject).images != same
    assert (other.protect("noise", 8).fresh, other.protect("noise", 8).images) == (False, protected.images)
    recipes = [r.worker.plan.settings.recipe("mine") for r in (run, other)]
    assert recipes[0] != recipes[1]
    assert str(tmp_path) not in str(recipes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--adversary jpg75", "Did you mean 'jpeg75'"),
        ("--adversary standrad", "Did you mean 'standard'"),
        ("--set adversary.a.purifier=jpg", "Did you mean 'jpeg'"),
        ("--set adversary.a.trainer=loar", "Did you mean 'lora'"),
        ("--set adversary.a.purifer=jpeg", "Did you mean 'adversary.a.purifier'"),
        ("--set adversary.jpeg75.purify.qualty=5", "Did you mean 'adversary.jpeg75.purify.quality'"),
        ("--set adversary.a.purify.quality=5", "no purifier"),
        ("--set adversary.jpeg75.purify.quality=500 --adversary jpeg75", "purify.quality = 500"),
        ("--set adversary.a.clean_images=5", "less than or equal to 4"),
        ("--set adversary.dreambooth.seed=1", "the study's adversary"),
        ("--set adversary.add_noise.seed=1", "`-k noise`"),
        ("--set adversary.a.model=nowhere --adversary a", "Cannot find the model"),
        ("--set trainer.krona.factors=[7,4] --adversary krona", "do not divide"),
        ("--set dataset.faces.identifier=zwx --adversary textual_inversion", "lacks the identifier 'zwx'"),
        ("""--set 'adversary.a.sample_prompts=["a", "b"]' --adversary a""", "two generated images for each prompt"),
        ("--adversary lora --until protect", "stops before any adversary"),
    ],
)
def test_bad_adversaries_are_refused_before_any_work(stages, options, message):
    with pytest.raises(InputError, match=message):
        stages(f"--method noise {options}")


def test_the_estimate_counts_each_adversary_and_each_protection_once(stages):
    run = stages("--method mist --budget 8 --adversary dreambooth,jpeg75,lora")
    pending = find_pending(run.worker.plan, run.worker.plan.cells)
    assert [part.total() for part in (pending.protect, pending.purify, pending.train)] == [2, 4, 12]
    steps = {line[:30].strip() for line in estimate(run.worker, run.worker.plan.cells)}
    assert {"protect, mist", "purify, jpeg75", "fine-tune", "fine-tune, lora"} <= steps


def test_fsgm_trains_once_for_all_selected_budgets_and_gives_the_same_images(stages):
    options = "--method fsgm --set method.fsgm.step_levels=2 --budget"
    together, alone = stages(f"{options} 1,8"), stages(f"{options} 8", store="other")
    first, second = together.protect("fsgm", 1), together.protect("fsgm", 8)
    assert (first.fresh, second.fresh) == (True, False)
    assert second.images == alone.protect("fsgm", 8).images != first.images


def test_the_halves_average_to_the_whole(stages, dino_files):
    run = stages("--metrics dino_sim --set sample.images=4")
    scored = run.scorer.generation(run.trainer.untuned(run.subject), run.subject)
    even, odd = scored.halves["dino_sim"]
    assert even != odd
    assert (even + odd) / 2 == pytest.approx(scored.scores["dino_sim"], abs=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("dataset", ["faces", "paintings"])
@pytest.mark.parametrize("trainer", TRAINERS)
def test_every_trainer_beats_the_untuned_model_on_every_subject(stages, dino_files, dataset, trainer):
    run = stages(f"--metrics dino_sim --method noise --adversary {trainer}", dataset=dataset, quick=False)
    adversary = Trainer(run.worker, trainer)
    for subject in run.subjects:
        tuned, untuned = (
            run.scorer.generation(make(subject), subject) for make in (adversary.clean, adversary.untuned)
        )
        assert tuned.scores["dino_sim"] > untuned.scores["dino_sim"]
