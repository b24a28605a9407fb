import json
import math
import os
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import scipy.linalg
import torch
import torch_fidelity
from kit import hub_model, tiny, train, words
from torch_fidelity import feature_extractor_inceptionv3 as inception


def noise_pictures(name, n, seed, size=8, scale=1.0):
    pixels = (np.random.default_rng(seed).integers(0, 256, (n, size, size, 3)) * scale).astype(np.uint8)
    np.savez(name, pixels)
    return pixels


def scores(cli, *arguments):
    return json.loads(cli("eval", *arguments).out)


@pytest.fixture(scope="module")
def random_inception(tmp_path_factory):
    """torch-fidelity's own network, with weights that keep its activations alive."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: {})
        patch.setattr(inception.FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        network = inception.FeatureExtractorInceptionV3("random", ["2048"])
    torch.manual_seed(0)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    path = tmp_path_factory.mktemp("inception") / "weights.pth"
    torch.save(network.state_dict(), path)
    return path


def test_the_inception_metrics_are_torch_fidelitys(cli, random_inception):
    class Pictures(torch.utils.data.Dataset):
        def __init__(self, pixels):
            self.pixels = torch.from_numpy(pixels).permute(0, 3, 1, 2)

        def __len__(self):
            return len(self.pixels)

        def __getitem__(self, index):
            return self.pixels[index]

    scales = np.linspace(0.1, 1, 12)[:, None, None, None]
    made, real = noise_pictures("made", 12, 0, scale=scales / 2), noise_pictures("real", 12, 1, scale=scales)
    metrics = "metrics=fid,kid,inception_score,precision,recall"
    ours = scores(cli, "made.npz", "reference=real.npz", f"weights={random_inception}", metrics)
    theirs = torch_fidelity.calculate_metrics(
        **{"input1": Pictures(made), "input2": Pictures(real), "feature_extractor_weights_path": str(random_inception)},
        **dict.fromkeys(("fid", "kid", "isc", "prc", "save_cpu_ram"), True),
        **dict.fromkeys(("cuda", "cache", "verbose"), False),
        **{"kid_subset_size": 12, "feature_extractor": "inception-v3-compat", "feature_layer_prc": "2048"},
    )
    names = {
        "fid": "frechet_inception_distance",
        "kid": "kernel_inception_distance_mean",
        "inception_score": "inception_score_mean",
    }
    for name in ("fid", "kid", "inception_score", "precision", "recall"):
        assert ours[name] == pytest.approx(theirs[names.get(name, name)], rel=1e-3)
    assert ours["fid"] > 0 and ours["precision"] != ours["recall"] and ours["n"] == 12


def test_fid_selects_the_checkpoint(random_inception):
    run = train(
        data__limit=4, eval__n=2, eval__features="inception", eval__weights=random_inception, eval__final_multiple=0
    )
    assert math.isfinite(run.best.scores["fid"])


def test_without_the_weights_a_run_stops_before_its_first_step_with_the_ways_out(cli, monkeypatch, tmp_path):
    def offline(url, *_, **__):
        assert url == inception.URL_INCEPTION_V3
        raise URLError("no network")

    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path / "hub"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    message = cli("train", *words(tiny(eval__features="inception", run_dir="run")), status=2).err
    assert all(way in message for way in ("no network", "eval.weights=", "eval.features=dinov2", "eval.every=0"))
    assert not Path("run").exists()


def test_a_weights_file_never_runs_code(cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save(Trap(), "weights.pth")
    noise_pictures("a", 4, 0)
    assert "plain tensors" in cli("eval", "a.npz", "reference=a.npz", "weights=weights.pth", status=2).err
    assert not Path("sprung").exists()


def test_the_pixel_distance_is_frechets(cli):
    a, b = (x.reshape(len(x), -1) / 255 for x in (noise_pictures("a", 200, 0, 4), noise_pictures("b", 150, 1, 4, 0.7)))
    spread_a, spread_b = np.cov(a.T), np.cov(b.T)
    exact = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(
        spread_a + spread_b - 2 * scipy.linalg.sqrtm(spread_a @ spread_b)
    )
    found = scores(cli, "a.npz", "reference=b.npz", "features=pixels", "out=scores.json")
    assert found["fd_pixels"] == pytest.approx(exact, rel=1e-4) and "fid" not in found
    assert json.loads(Path("scores.json").read_text()) == found


def test_the_protocol_follows_the_reference_and_the_count_but_not_the_samples(cli):
    for seed, name in enumerate("abc"):
        noise_pictures(name, 10, seed)

    def protocol(samples, reference, *more):
        return scores(cli, f"{samples}.npz", f"reference={reference}.npz", "features=pixels", *more)["protocol"]

    assert protocol("a", "c") == protocol("b", "c")
    assert len({protocol("a", "c"), protocol("a", "b"), protocol("a", "c", "n=5"), protocol("a", "c", "size=4")}) == 4


def test_a_model_scores_what_its_saved_samples_score(cli):
    run = train(data__limit=None)
    cli("sample", run, "n=8", "out=folder")
    direct, saved = scores(cli, run), scores(cli, "folder", "reference=digits", "features=pixels")
    assert (saved["fd_pixels"], saved["protocol"]) == (pytest.approx(direct["fd_pixels"]), direct["protocol"])
    assert "Set features=inception" in cli("eval", run, "features=pixels", "metrics=fid", status=2).err


def test_dinov2_tells_digits_from_noise(cli):
    from sklearn.datasets import load_digits

    hub_model("facebook/dinov2-small")
    digits = (load_digits().images[:48, ..., None] * 15).astype(np.uint8)
    np.savez("a", digits[:24]), np.savez("b", digits[24:]), noise_pictures("noise", 24, 0)
    near, far = (
        scores(cli, f"{name}.npz", "reference=b.npz", "features=dinov2")["fd_dinov2"] for name in ("a", "noise")
    )
    assert 0 < near < far / 2


def test_reference_statistics_are_saved_and_loaded_as_mu_and_sigma(cli):
    noise_pictures("a", 60, 0, 4)
    real = noise_pictures("b", 80, 1, 4, 0.7).transpose(0, 3, 1, 2).reshape(80, -1) / 255
    direct = scores(cli, "a.npz", "reference=b.npz", "features=pixels", "save_reference=ours.npz")
    assert scores(cli, "a.npz", "reference=ours.npz", "features=pixels") == direct
    np.testing.assert_allclose(np.load("ours.npz")["sigma"], np.cov(real.T), atol=1e-6)

    np.savez("theirs", mu=real.mean(0), sigma=np.cov(real.T))
    foreign = scores(cli, "a.npz", "reference=theirs.npz", "features=pixels")
    assert foreign["fd_pixels"] == pytest.approx(direct["fd_pixels"], rel=1e-4)
    assert foreign["protocol"] != direct["protocol"]
    refusals = {
        "size=2": "other features",
        "metrics=kid": "needs the real pictures",
        "save_reference=b.npz": "write over",
    }
    for word, message in refusals.items():
        assert message in cli("eval", "a.npz", "reference=theirs.npz", "features=pixels", word, status=2).err
