"""On Stable Diffusion's own VAE."""

import numpy as np
import pytest
import skimage.data
from diffusers import AutoencoderKL
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from cloakbench.cli import main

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
    bench.run(options, cold=True).assert_outcomes(passed=1)
    results = bench.results(f"reports/{preset}").set_index(["method", "metric"]).value
    assert results["mist", "max_change"] == 8
    assert 30 < results["mist", "psnr"] < 38
    assert len({results[method, "dino_sim"] for method in ("clean", "untuned", "mist")}) == 3
