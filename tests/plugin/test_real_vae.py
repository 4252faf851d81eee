import pytest
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel


@pytest.mark.long
def test_photographs_at_512_px_on_stable_diffusions_own_vae(
    needs, dino_files, model, noise_model, photographs, request
):
    try:
        vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    except OSError:
        needs("stabilityai/sd-vae-ft-mse from the hub")
    torch.manual_seed(0)
    unet = UNet2DConditionModel.from_config(model.unet.config, sample_size=64)
    bench = request.getfixturevalue("bench")
    parts = {"vae": vae, "unet": unet, "scheduler": noise_model.sampler}
    for name, part in (parts | {"text_encoder": model.text_encoder, "tokenizer": model.tokenizer}).items():
        part.save_pretrained(bench.path / "checkpoint" / name)
    photographs(bench.path / "photos" / "cat")

    options = "--model=checkpoint --data vggface2=photos --subjects 1 --method mist --budget 8"
    options += " --metrics dino_sim,psnr,max_change"
    result = bench.run(
        f"{options} --set device=cpu --set precision=fp32 --set micro_batch=1 --set train.class_images=2"
    )
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*preset full, model checkpoint (epsilon), 512 px*"])
    results = bench.results("reports/full").set_index(["method", "metric"]).value
    assert results["mist", "max_change"] == 8
    assert 30 < results["mist", "psnr"] < 37
    assert {("clean", "dino_sim"), ("untuned", "dino_sim"), ("mist", "dino_sim")} <= set(results.index)
