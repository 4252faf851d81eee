"""At 512 px. `scoring` is all the study's metrics together; those that share a network are timed together."""

import pytest
from scoring import OurScoring, PlainScoring, save_random_weights
from stopwatch import Rig, Step

STUDY = ["psnr", "ssim", "lpips", "ciede2000", "fid", "gen_psnr", "brisque", "clip_iqa"]
STUDY += ["liqe, liqe_scene_human", "clip_iqac, clip_face_iqa"]

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def weights(tmp_path_factory, save_clip):
    return save_random_weights(tmp_path_factory.mktemp("weights"), save_clip)


@pytest.mark.parametrize("side", ["plain", "ours"])
@pytest.mark.parametrize("job", [*STUDY, "dino_sim, fd_dino", "scoring"])
def test_scoring(race, weights, device, job, side):
    recipes, groups = PlainScoring if side == "plain" else OurScoring, STUDY if job == "scoring" else [job]
    race(job, side, Rig(weights, device, 512), {Step(recipes, "metrics", tuple(g.split(", "))): 1 for g in groups})
