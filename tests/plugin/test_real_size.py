"""On Stable Diffusion's own VAE."""

import numpy as np
import pytest
import skimage.data
from diffusers import AutoencoderKL
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from cloakbench.catalog import PURIFIERS
from cloakbench.cli import main
from cloakbench.config.load import load_settings
from cloakbench.config.options import Options
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.load import load_model
from cloakbench.metrics.build import build
from cloakbench.purifiers.job import Job

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def vae(needs):
    try:
        return AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    except OSError:
        needs("stabilityai/sd-vae-ft-mse from the hub")


@pytest.mark.parametrize(("budget", "published"), [(4, 40.14), (16, 27.22)])
def test_the_paper_presets_photoguard_is_as_visible_as_the_studys(vae, save_sd21, tmp_path, budget, published):
    checkpoint = save_sd21(tmp_path / "model", narrower=8, vae=vae)  # PhotoGuard uses only the VAE
    (tmp_path / "in").mkdir()
    Image.fromarray(skimage.data.astronaut()[56:184, 160:288]).save(tmp_path / "in/face.png")
    options = f"--preset paper --model={checkpoint} --set device=cpu --set size=128 --set method.all.target_zoom=4"
    command = f"protect {tmp_path}/in --method photoguard --budget {budget} --out {tmp_path}/out {options}"
    assert main(command.split()) == 0
    clean, protected = (np.asarray(Image.open(tmp_path / "out" / name / "face.png")) for name in ("clean", "protected"))
    print(psnr := peak_signal_noise_ratio(clean, protected))
    assert psnr == pytest.approx(published, abs=1)


@pytest.mark.parametrize("preset", ["paper", "full"])
def test_mist_and_the_trainer_at_full_width(vae, save_sd21, dino_files, photographs, request, preset):
    bench = request.getfixturevalue("bench")
    save_sd21(bench.path / "checkpoint", narrower=1, vae=vae)
    photographs(bench.path / "photos" / "cat")
    options = f"--preset {preset} --model=checkpoint --data vggface2=photos --subjects 1 --method mist --budget 8"
    options += " --metrics dino_sim,psnr,max_change --set device=cpu --set size=128 --set train.steps=2"
    options += " --set low_memory=true"
    bench.run(options, cold=True).assert_outcomes(passed=1)
    results = bench.results(f"reports/{preset}").set_index(["method", "metric"]).value
    assert results["mist", "max_change"] == 8
    assert 30 < results["mist", "psnr"] < 38
    assert len({results[method, "dino_sim"] for method in ("clean", "untuned", "mist")}) == 3


def test_how_much_of_photoguards_latent_shift_each_filter_removes(vae, save_sd21, tmp_path):
    """Against the clean picture under the same filter, so that a filter's own shift does not count. Run with -s."""
    checkpoint = save_sd21(tmp_path / "model", narrower=8, vae=vae)
    photos = skimage.data.astronaut()[56:184, 160:288], skimage.data.chelsea()[60:188, 120:248]
    (tmp_path / "in").mkdir()
    for index, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / f"in/{index}.png")
    options = f"--model={checkpoint} --set device=cpu --set size=128 --set method.all.target_zoom=4"
    assert main(f"protect {tmp_path}/in --method photoguard --budget 8 --out {tmp_path}/out {options}".split()) == 0
    pair = [np.stack([Image.open(tmp_path / f"out/{kind}/{i}.png") for i in (0, 1)]) for kind in ("protected", "clean")]

    settings = load_settings(Options.of(model=checkpoint))
    model = load_model(locate(settings.model))
    shift = build("latent_shift", [model])
    print(f"PSNR {peak_signal_noise_ratio(*pair):.2f}, latent shift {shift(*pair):.3f}")
    for name in ("jpeg75", "blur", "gauss", "rescale", "adverse", "vae"):
        purifier, table = settings.adversary[name].purifier, settings.adversary[name].purify
        purify = PURIFIERS[purifier].load(purifier)
        purified = [purify(images, Job(Draws(0, "", "", "").of([0, 1]), model), **table) for images in pair]
        removed, own = 1 - shift(*purified) / shift(*pair), shift(purified[1], pair[1])
        print(f"{name}: {removed:.0%} removed; it moves the clean latent by {own:.3f}")
        assert abs(removed) < 0.1 if name == "vae" else 0.1 < removed < 1  # a round trip keeps the latent
