"""usage: imgflow sample MODEL out=PATH [key=value ...]

MODEL is a run folder (its best/, else its last/), a model folder or a Hugging
Face id. A file at out= is replaced, unless it is an input or belongs to a run.
A folder with files in it is never replaced.

  out=         images: a folder of numbered PNGs, a .png grid or an .npz array
               fields: an .npy or .npz array, a folder of .npy or a .png preview
               points: a .csv, .parquet or .npy, or a .png plot
               text: a file of lines
  n=           how many images or fields (64) or points (2048); with input=,
               how many for each input (1)
  seed=        sample i depends only on the seed and i (0)
  steps=       solver steps; this and the next three default to the model's own
  solver=      euler, heun, multistep, dopri5 or fitted
  grid=        uniform, karras, log_sigma or dyadic
  guidance=    w of classifier-free guidance; 0 is none
  label=       a class's name or number; without it the classes take turns
  precision=   fp32, tf32, bf16 or fp16; a GPU takes bf16 by default
  input=       what the model's condition takes: pictures, arrays or a table;
               text: a file of one sentence a line
  strength=    variations of input=, from 0 (the same) to 1 (nothing is kept)
  mask=        fills input= where this picture is white
  between=     this many steps from one input to another: input=[a.png,b.png]
  fit=         true scales input= as in training; false works in tiles
  arrays=, axes=   fields: how input= is read, as in docs/fields.md
  text=        text: one sentence, in place of a file
  candidates=  text: draw this many, and keep the one of least Bayes risk
  temperature=, blank_penalty=, keep_penalty=   text: see docs/text.md
  trust_code=  true opens a model whose network is a user's own class

examples:
  imgflow sample runs/mine out=grid.png
  imgflow sample runs/mine n=50000 steps=10 out=samples.npz
  imgflow sample google/ddpm-cifar10-32 n=16 out=grid.png
  imgflow sample runs/upscaler input=small_pictures out=large_pictures
  imgflow sample runs/mine input=cat.png mask=hole.png out=mended.png
  imgflow sample runs/qqp input=questions.txt out=paraphrases.txt
"""


def run(arguments: list[str]) -> None:
    from imgflow.api.tasks import spec_of
    from imgflow.cli.arguments import call, one, open_model, split, take_out
    from imgflow.runtime.console import say

    paths, settings = split(arguments)
    name, out = one(paths, "MODEL"), take_out(settings, "out=grid.png")
    context = open_model(name, settings)
    call(spec_of(context.model.card.task).sample, settings | {"out": out}, context)
    say(f"Wrote {out}")
