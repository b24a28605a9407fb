"""The time and the disk that a run announces."""

import re

from kit import train

from imgflow.images.task import ImageTask


def test_the_disk_that_is_announced_holds_the_run(capsys):
    run = train(train__checkpoint_every=1)
    number, unit = re.search(r"disk +up to ([\d.]+)([kM])B", capsys.readouterr().err).groups()
    used = sum(file.stat().st_size for file in run.path.rglob("*.safetensors"))
    assert used < float(number) * {"k": 1e3, "M": 1e6}[unit] < 2 * used


def test_the_time_counts_the_samples_of_every_evaluation_and_is_said_once(monkeypatch, capsys):
    score, drawn = ImageTask.score, []

    def counted(task, model, sampling, n, *others):
        drawn.append(n)
        return score(task, model, sampling, n, *others)

    monkeypatch.setattr(ImageTask, "score", counted)
    monkeypatch.setattr("imgflow.training.loop.FORECAST_SECONDS", 0)
    monkeypatch.setattr("imgflow.training.forecast.WORTH_TIMING", 0)
    train(train__steps=16, eval__every=7, eval__final_multiple=2, ema__others=[0.5])
    assert re.findall(r"time +about .* to draw (\d+) samples", capsys.readouterr().err) == [str(sum(drawn))]
