"""usage: imgflow eval MODEL|SAMPLES [key=value ...]

Scores a model, or samples on disk, and prints one JSON object. Two scores can
be compared only if their `protocol` is the same.

  reference=   the real data, or an .npz of mu and sigma; for a model, its own
               data by default
  n=           how many samples; for a model, as many as in its final score
  out=         also write the JSON to this file
  seed=, steps=, solver=, precision=, ...   as for `imgflow sample`
  metrics=     images: fid, fd_dinov2, fd_resnet, fd_pixels, kid,
               inception_score, precision, recall, copied, psnr, ssim, nll;
               fields: field_error, psnr, ssim, nll;
               points: w1, w2, w3, chamfer, energy, nll;
               text: bleu, rouge, bertscore, judge
  input=       condition=paired: the inputs that go with reference=
  columns=     points: the samples' columns to score
  plot=        fields: a .png of the histograms and power spectra
  features=    images: inception, dinov2, resnet or pixels
  weights=     images: Inception's weights file, or the network's folder
  crop=, size=, range=   images: how the reference is cut, scaled and levelled
  subset=, splits=, format=   how the reference is read, as in docs/data.md
  nearest=     images: a .png of samples beside their nearest training pictures
  save_reference=   images: an .npz for the reference's mu and sigma
  against=     text: another model, for a paired t-test
  split=, judge=, bertscore_model=   text: see docs/text.md

examples:
  imgflow eval runs/mine
  imgflow eval runs/mine n=2000 features=dinov2 metrics=fd_dinov2,precision,recall
  imgflow eval runs/mine metrics=copied nearest=pairs.png
  imgflow eval samples.npz reference=cifar10 out=scores.json
  imgflow eval runs/qqp metrics=bleu,rouge,bertscore against=runs/baseline
"""

from pathlib import Path


def run(arguments: list[str]) -> None:
    from imgflow.api.models import is_model
    from imgflow.api.tasks import TASKS, spec_of
    from imgflow.cli.arguments import call, one, open_model, plain_context, split

    paths, settings = split(arguments)
    name = one(paths, "MODEL or SAMPLES")
    if "reference" not in settings or (is_model(name) and not _is_hub_data(name)):
        context = open_model(name, settings)
        call(spec_of(context.model.card.task).evaluate, settings, context)
    else:
        spec = next(spec for spec in map(spec_of, TASKS) if spec.owns_samples(name, settings["reference"]))
        call(spec.evaluate_samples, settings, plain_context(settings), samples=name)


def _is_hub_data(name: str) -> bool:
    from huggingface_hub import repo_exists

    try:
        return not Path(name).expanduser().exists() and repo_exists(name, repo_type="dataset")
    except Exception:  # with no network, it can only be a cached model
        return False
