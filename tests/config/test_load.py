import pytest

from cloakbench.catalog import METHODS, METRICS
from cloakbench.errors import InputError


def test_later_layers_win(settings_from, tmp_path):
    file = tmp_path / "my.toml"
    file.write_text("seed = 1\n[train]\nsteps = 7\nlr = 0.5\n")
    settings = settings_from(f"--config={file} --set train.steps=9 --set seed=2 --seed 3")
    assert (settings.train.steps, settings.train.lr, settings.seed, settings.size) == (9, 0.5, 3, 64)


def test_a_config_saved_on_windows_reads_the_same(settings_from, tmp_path):
    text = 'budgets = [8]\n[dataset.faces]\nclass_prompt = "a café"\n'
    (tmp_path / "plain.toml").write_text(text, encoding="utf-8")
    (tmp_path / "windows.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert settings_from(f"--config={tmp_path}/windows.toml") == settings_from(f"--config={tmp_path}/plain.toml")


def test_paths_in_a_config_are_relative_to_it(settings_from, tmp_path):
    (tmp_path / "ckpt").mkdir()
    (tmp_path / "my.toml").write_text('model.source = "ckpt"\ndataset.wikiart.folder = "art"\n')
    settings = settings_from(f"--config={tmp_path}/my.toml")
    assert (settings.model.source, settings.dataset["wikiart"].folder) == (str(tmp_path / "ckpt"), tmp_path / "art")


@pytest.mark.parametrize(
    ("command_line", "preset"),
    [
        ("", "pocket"),
        ("--model a/b", "full"),
        ("--set model.source=a/b", "full"),
        ("--model a/b --preset pocket", "pocket"),
    ],
)
def test_a_model_implies_the_full_preset(settings_from, command_line, preset):
    assert settings_from(command_line).preset == preset


def test_once_data_is_given_only_those_datasets_run(settings_from):
    for earlier in ("", "--set datasets=faces", "--set dataset.vggface2.folder=x"):
        assert settings_from(f"{earlier} --data wikiart=art").datasets == ["wikiart"]


def test_only_the_pocket_presets_own_metrics_are_optional(settings_from):
    assert settings_from().skip_unavailable_metrics
    assert settings_from("--metrics all").skip_unavailable_metrics
    for command_line in ("--metrics lpips", "--set metrics=lpips", "--preset full", "--preset paper --metrics all"):
        assert not settings_from(command_line).skip_unavailable_metrics


def test_selections_as_people_type_them(settings_from):
    typed = settings_from("--method 'Mist, NOISE,' --method mist --budget 8/255,08,0 --dataset Faces")
    assert [cell.id for cell in typed.cells] == [f"{m}-faces-eps{b}" for m in ("mist", "noise") for b in ("00", "08")]


@pytest.mark.parametrize("preset", ["pocket", "full", "paper"])
def test_presets_are_complete(settings_from, preset):
    settings = settings_from(f"--preset {preset}")
    assert set(settings.methods) == {name for name, method in METHODS.items() if "extras" not in method.module}
    assert preset == "pocket" or settings.active_metrics == list(METRICS)
    for name in METHODS.keys() - {"noise"}:
        assert METHODS[name].load().Settings(**settings.method[name]).model_dump() == settings.method[name]


def test_the_paper_preset_has_the_studys_table_of_settings(settings_from):
    method = settings_from("--preset paper").method
    as_run = {
        name: tuple(method[name][key] for key in ("step_levels", "budget_offset", "rounding", "precision"))
        for name in set(settings_from().methods) - {"noise"}
    }
    assert as_run == dict.fromkeys(["advdm", "photoguard", "mist", "sds"], (1, -1, "floor", "fp32")) | {
        "fsgm": (0.6375, 0.1, "nearest", "fp16"),
        "aspl": (0.6375, 0.1, "nearest", "pure-bf16"),
        "simac": (0.6375, 0, "nearest", "pure-bf16"),
        "metacloak": (1, -1, "floor", "pure-fp16"),
    }


@pytest.mark.parametrize("preset", ["pocket", "full"])
def test_the_other_presets_give_every_method_the_same_budget(settings_from, preset):
    tables = [table for table in settings_from(f"--preset {preset}").method.values() if table]
    assert {(table["budget_offset"], table["rounding"]) for table in tables} == {(0, "nearest")}


def test_one_setting_for_all_methods_yields_to_later_and_closer_ones(settings_from):
    method = settings_from(
        "--preset paper --set method.aspl.step_levels=3 --set method.all.step_levels=1 --set method.mist.step_levels=2"
    ).method
    assert {name: table.get("step_levels") for name, table in method.items() if table.get("step_levels") != 1} == {
        "mist": 2,
        "noise": None,
    }


def test_a_variant_follows_its_method_but_for_its_own_settings(settings_from):
    method = settings_from(
        "--set method.up.variant_of=SDS --set method.up.score_weight=1 --set method.sds.steps=7"
    ).method
    assert method["up"] == method["sds"] | {"score_weight": 1, "variant_of": "sds", "steps": 7}
    assert method["simfeat"] == method["simac"] | {"feature_weight": 1, "variant_of": "simac"}


def test_fsmg_is_fsgm(settings_from):
    assert settings_from("--method FSMG,fsgm --set method.fsmg.steps=1") == settings_from(
        "--method fsgm --set method.fsgm.steps=1"
    )


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("--method mst", "Did you mean 'mist'"),
        ("--metrics dinosim", "Did you mean 'dino_sim'"),
        ("--dataset face", "Did you mean 'faces'"),
        ("--adversary loar", "Did you mean 'lora'"),
        ("--preset poket", "Did you mean 'pocket'"),
        ("--set train.step=3", "Did you mean 'train.steps'"),
        ("--set method.mist.step=3", "Did you mean 'method.mist.steps'"),
        ("--set method.aspl.train.rate=3", "Unknown setting 'method.aspl.train.rate'"),
        ("--set method.all.step_level=1", "Did you mean 'method.all.step_levels'"),
        ("--set method.aspl.train=3", "method.aspl.train is a table"),
        ("--set method.mst.steps=3", "Did you mean 'method.mist'"),
        ("--set method.aspl.prompts.face.class_prompt=x", "Did you mean 'faces'"),
        ("--set method.mist2.variant_of=mist", "-k mist"),
        ("--set method.clean.variant_of=mist", "control's name"),
        ("--set method.mine.variant_of=simfeat", "Unknown method 'simfeat'"),
        ("--dataset paintings --metrics face_sim", "dataset.paintings.faces=true"),
        ("--set dataset.few.variant_of=face", "Did you mean 'faces'"),
        ("--set dataset.faces.selection=random", "'first', 'consistent', 'diverse' or 'mixed'"),
        ("--set dataset.faces.pool=8", "dataset.faces.pool = 8"),
        ("--set train.steps=-1", "train.steps = -1"),
        ("--set train.steps=true", "train.steps = True"),
        ("--set train.lr=nan", "train.lr = nan"),
        ("--set train=3", "train is a table"),
        ("--set method=mist", "set methods"),
        ("--set size=100", "multiple of 8"),
        ("--set steps", "KEY=VALUE"),
        ("--budget 0.05", "whole number of 8-bit levels"),
        ("--budget 256", "from 0 to 255"),
        ("--budget=-4", "from 0 to 255"),
        ("--subjects 0", "subjects = 0"),
        ("--until train", "'protect'"),
        ("--model=", "--model is empty"),
        ("--data photos", "NAME=DIR"),
        ("--data mine=photos", r"under \[dataset.mine\]"),
        ("--data faces=a --data faces=b", "two folders"),
        ("--data wikiart=a --dataset faces", "leaves out all"),
        ("--until protect --metrics psnr,dino_sim", "to measure dino_sim"),
        ("--set 'dataset.faces.instance_prompt= '", "dataset.faces.instance_prompt"),
        ("--config=missing.toml", "missing.toml"),
    ],
)
def test_bad_settings_are_explained(settings_from, command_line, message):
    with pytest.raises(InputError, match=message):
        settings_from(command_line)


@pytest.mark.parametrize(("name", "message"), [("chemistry", "-k mist"), ("my-art", "lower-case letters")])
def test_dataset_names_must_suit_ids(settings_from, name, message):
    prompts = " ".join(f"--set dataset.{name}.{kind}_prompt=x" for kind in ("instance", "class", "attack"))
    with pytest.raises(InputError, match=message):
        settings_from(prompts)


@pytest.mark.parametrize(
    ("typed", "readings"), [("0.05", "12.75 levels .* or 6.375"), (".03", "7.65 levels .* or 3.825")]
)
def test_a_fractional_budget_is_ambiguous(settings_from, typed, readings):
    with pytest.raises(InputError, match=f"ambiguous: {readings}.*whole number of 8-bit levels"):
        settings_from(f"--budget {typed}")
    assert settings_from("--budget '8.0, 16 / 255'").budgets == [8, 16]


def test_one_bad_value_is_one_line(settings_from):
    with pytest.raises(InputError, match=r"^Setting train\.lr = 'fast': [^\n]*$"):
        settings_from("--set train.lr=fast")


def test_a_windows_path_in_double_quotes_is_explained(settings_from, tmp_path):
    (tmp_path / "a.toml").write_text(r'dataset.faces.folder = "C:\Users\anna"')
    with pytest.raises(InputError, match="single quotes"):
        settings_from(f"--config={tmp_path}/a.toml")
