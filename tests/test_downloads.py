"""Hub ids and dead networks, against servers on the loopback address."""

import hashlib
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

from cloakbench import downloads
from cloakbench.catalog import METRICS
from cloakbench.cli import main
from cloakbench.config.schema import ModelSettings
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.load import load_model
from cloakbench.errors import InputError
from cloakbench.metrics import weights

COMMIT = "c0ffee" * 6 + "abcd"


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    def point(port):
        url = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        for name, weight in weights.WEIGHTS.items():
            if not weight.on_hub:
                monkeypatch.setitem(weights.WEIGHTS, name, replace(weight, source=f"{url}/alexnet/resolve/main"))
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))

    yield point
    downloads.reachable.cache_clear()


@pytest.fixture
def hub(pocket, point_at):
    """Serves the pocket model as lab/pocket. The paths in `refused` are answered with 403."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repo, _, rest = self.path[1:].partition("/resolve/")
            name = rest.partition("/")[2]
            file = Path(pocket.model.source, name)
            body = b"other weights" if repo == "alexnet" else file.read_bytes() if file.is_file() else None
            status, code = (200, "") if body else (404, "EntryNotFound")
            if repo not in ("lab/pocket", "alexnet"):
                status, code = 401, "GatedRepo" if repo == "lab/gated" else "RepoNotFound"
            if (repo, name) == ("lab/large", "model_index.json"):
                status, code, body = 200, "", b'{"_class_name": "StableDiffusionXLPipeline"}'
            self.send_response(403 if name in server.refused else status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.refused = set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


def test_a_hub_id_is_downloaded_once_and_its_commit_recorded(hub, model, weights_of, monkeypatch):
    checkpoint = locate(ModelSettings(source="lab/pocket"))
    assert (checkpoint.name, checkpoint.revision) == ("lab/pocket", COMMIT)
    assert torch.equal(weights_of(load_model(checkpoint).unet), weights_of(model.unet))
    monkeypatch.setattr(downloads, "hf_hub_download", lambda *_, **__: pytest.fail("asked the network again"))
    assert locate(ModelSettings(source="lab/pocket")) == checkpoint


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("lab/typo", "lab/typo is not on disk, and the hub"),
        ("stabilityai/stable-diffusion-2-1", "sd2-community"),
        ("runwayml/stable-diffusion-v1-5", "withdrew it; stable-diffusion-v1-5/"),
        ("lab/gated", "lab/gated is gated. Accept its terms"),
        ("lab/large", "lab/large is SDXL"),
        ("stabilityai/stable-diffusion-3.5-large", "is Stable Diffusion 3"),
        ("black-forest-labs/FLUX.1-dev", "is FLUX"),
        ("models/sd--v15", "not on disk"),
        ("models/sd.safetensors", r"not on disk\. Give"),
    ],
)
def test_a_missing_hub_id_is_explained(hub, source, message):
    with pytest.raises(InputError, match=message):
        locate(ModelSettings(source=source))


def test_a_failed_download_does_not_pass_for_an_optional_file(hub):
    hub.refused.add("tokenizer/tokenizer_config.json")
    with pytest.raises(InputError, match=r"Downloading tokenizer/tokenizer_config\.json"):
        locate(ModelSettings(source="lab/pocket"))


def test_a_download_with_the_wrong_hash_is_not_kept(hub):
    with pytest.raises(InputError, match="could not be downloaded"):
        weights.find_weights("lpips", None)
    assert not list(weights.torch_cache().iterdir())


def test_fetch_downloads_the_model_and_lists_what_is_missing(hub, tmp_path, capsys, monkeypatch):
    command = ["fetch", "--preset=paper", "--model=lab/pocket", "--adversary=impress", f"--set=weights={tmp_path}"]
    (tmp_path / "face_detection_yunet_2023mar.onnx").write_text("<html>Access denied</html>")
    assert main(command) == 1
    printed = capsys.readouterr().out
    assert "non-commercial" in printed
    assert "WRONG    face_fail_rate" in printed
    for weight in weights.WEIGHTS.values():
        assert (f"save {weight.url}\n         as {tmp_path / weight.name}\n" in printed) is ("yunet" not in weight.name)

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    downloads.reachable.cache_clear()
    assert main([*command[:3], "--metrics=psnr"]) == 0
    assert f"ok       model: {tmp_path / 'hub'}" in capsys.readouterr().out


def test_a_silent_network_is_given_up_on(point_at, monkeypatch):
    monkeypatch.setattr(downloads, "PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(silent.getsockname()[1])
        start = time.monotonic()
        for metric in (name for name, metric in METRICS.items() if metric.weights):
            with pytest.raises(InputError, match="--set weights=DIR"):
                weights.find_weights(metric, None)
        assert time.monotonic() - start < 8  # the libraries' own first timeout is 10 s


@pytest.mark.parametrize("variable", ["TORCH_HOME", "XDG_CACHE_HOME", "UNRELATED"])
def test_weights_are_looked_for_where_torch_keeps_them(monkeypatch, tmp_path, variable):
    monkeypatch.delenv("TORCH_HOME", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    assert weights.torch_cache() == Path(torch.hub.get_dir(), "checkpoints")
