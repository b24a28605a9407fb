"""`imgflow sample`, `eval` and `prepare` for text. A function's keyword arguments are its command's keys."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from imgflow.config.values import Help
from imgflow.errors import Diverged, UserError
from imgflow.runtime.console import say
from imgflow.runtime.files import write_text
from imgflow.text.corpus import reference_pairs
from imgflow.text.metrics.outputs import require_text_extra
from imgflow.text.metrics.scoring import measure, spread, write_for
from imgflow.text.model import TextModel
from imgflow.text.network import Bert
from imgflow.text.settings import PairReading, TextMetrics
from imgflow.text.tables import Pair, read_lines
from imgflow.text.task import TextTask
from imgflow.text.vocabulary import decode, load_tokenizer, mention_unknown
from imgflow.training.spec import Context, ModelContext, Seed, TaskSpec, Word, Writes
from imgflow.training.task import Scores


@dataclass(frozen=True)
class Scoring(TextMetrics, PairReading):
    """The keys of `imgflow eval` that say what to score against, and how."""

    reference: str | None = None
    split: Literal["train", "valid", "test"] | None = None
    against: str | None = None


def sample(
    context: ModelContext[TextModel], out: Annotated[Path, Writes()], input: str = "", text: Word = "", seed: Seed = 0
) -> None:
    model, ranks = context.model, context.ranks
    if bool(input) == bool(text):
        raise UserError("Name a file of sentences with input=, or give one sentence with text=.")
    sources = model.tokenise(list(read_lines(Path(input).expanduser())) if input else [text])
    mention_unknown(model.tokenizer, sources, input or "the text")
    if cut := sum(len(source) > model.layout.max_source for source in sources):
        say(f"{cut:,} lines were cut to this model's {model.layout.max_source} tokens.")
    mine = ranks.share(len(sources))
    shares = ranks.gather(
        model.for_job(context.sampling, len(mine)).generate(sources[mine.start : mine.stop], context.sampling, seed)
    )
    ranks.on_main(lambda: write_text(out, "".join(f"{line}\n" for share in shares for line in share)))


def evaluate(
    context: ModelContext[TextModel], how: Scoring, n: Annotated[int | None, Help("", least=1)] = None, seed: Seed = 0
) -> Scores:
    require_text_extra()
    run, model = context.run, context.model
    split, pairs = reference_pairs(how.reference, how.split, how, model.card, run)
    pairs = spread(pairs, n)
    mention_unknown(model.tokenizer, model.tokenise([text for pair in pairs for text in pair]), "the scored pairs")

    def written(writer: TextModel) -> tuple[list[str], Scores]:
        sampling = context.sampling if writer is model else writer.sampling(steps=context.sampling.steps)
        texts, effort = write_for(
            writer.for_job(sampling, len(pairs), scoring=True), pairs, sampling, seed, context.ranks
        )
        if context.ranks.on_main(lambda: texts is None):
            raise Diverged("The model's outputs are not finite numbers.")
        return texts or [], effort

    texts, effort = written(model)
    rival = _rival(context, how, pairs, lambda other: written(other)[0])
    scores = context.ranks.on_main(lambda: measure(how, model.tokenizer, pairs, texts, rival, context.ranks.device))
    protocol = model.for_job(context.sampling, 0, scoring=True).protocol(scores["protocol"])
    return scores | {"protocol": protocol, "split": split} | effort


def evaluate_samples(context: Context, samples: str, how: Scoring, tokenizer: str = Bert.pretrained) -> Scores:
    require_text_extra()
    if not how.reference:
        raise UserError("reference= is missing. Name the pairs whose sources these lines answer.")
    split, pairs = reference_pairs(how.reference, how.split, how)
    rival = _rival(context, how, pairs, lambda other: other.sample([pair.source for pair in pairs]))
    scores = measure(how, load_tokenizer(tokenizer), pairs, _lines(samples, pairs), rival, context.ranks.device)
    return scores | {"split": split, "nfe": None}


def audit(task: TextTask, out: Path) -> list[str]:
    """The first pairs, as the model will see them."""
    sides = (decode(task.model.tokenizer, side[:3]) for side in (task.train.sources, task.train.targets))
    lengths = (
        f"tokens      {task.train.lengths.mean():.1f} a source, and at most {task.model.layout.max_source} are read"
    )
    return [lengths, *(f"pair        {source}  ->  {target}" for source, target in zip(*sides, strict=True))]


def _lines(name: str, pairs: list[Pair]) -> list[str]:
    lines = list(read_lines(Path(name).expanduser()))
    if len(lines) != len(pairs):
        raise UserError(f"{name} has {len(lines):,} lines, and there are {len(pairs):,} pairs. Give one for each.")
    return lines


def _rival(
    context: Context, how: Scoring, pairs: list[Pair], write: Callable[[TextModel], list[str]]
) -> list[str] | None:
    """The outputs of `against`: a file of them, or another model."""
    if not how.against:
        return None
    if Path(how.against).expanduser().is_file():
        return _lines(how.against, pairs)
    other = context.load(how.against)
    if not isinstance(other, TextModel):
        raise UserError(f"against={how.against} is not a model of text.")
    return write(other)


SPEC = TaskSpec(
    TextModel,
    TextTask,
    sample,
    evaluate,
    evaluate_samples,
    owns_samples=lambda samples, reference: samples.lower().endswith(".txt"),
    audit=audit,
    curves=("bleu", "ibleu", "copied"),
)
