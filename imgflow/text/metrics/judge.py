"""A causal language model rates paraphrases from 1 to 5. The prompt has the four blocks that Themis was tuned on."""

import math
import re
from collections.abc import Callable, Sequence
from statistics import fmean

import torch

from imgflow.runtime.console import Progress
from imgflow.runtime.hardware import DTYPES, choose_precision
from imgflow.runtime.hub import loading_transformer
from imgflow.training.task import Scores

LONG_FROM = 9  # words of the source
ASPECTS = {
    "fluency": "Fluency: is the paraphrase grammatical, and does it make sense?",
    "similarity": "Semantic Similarity: does the paraphrase mean what the original text means?",
    "overall": "Overall Quality: does the paraphrase keep the meaning of the original text, differ from it in words "
    "or syntax, and read fluently and coherently?",
}
PROMPT = """\
###Instruction###
Evaluate the quality of a Paraphrase Generation, impartially and by the given criterion alone.
Give a short analysis first. Then, on a new line, write "Rating:" and a whole number from 1 (worst) to 5 (best).

###Evaluation Criterion###
{criterion}

###Example###
Original Text:
{source}

Paraphrase:
{output}

###Your Evaluation###
"""
Complete = Callable[[list[str]], list[str]]


def language_model(name: str, device: torch.device, max_tokens: int = 256) -> Complete:
    """Greedy completions. Themis is a plain completion model; another is asked through its chat template, if any."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    with loading_transformer(name, "Name any causal language model with judge=."):
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left", trust_remote_code=False)
        dtype = DTYPES[choose_precision("auto", device, needs_fp32=device.type == "cpu")]
        model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False).to(device).eval()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    chats = bool(tokenizer.chat_template) and "themis" not in name.lower()

    def complete(prompts: list[str]) -> list[str]:
        if chats:
            turns = [[{"role": "user", "content": prompt}] for prompt in prompts]
            prompts = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        inputs = tokenizer(prompts, return_tensors="pt", padding=True, add_special_tokens=not chats).to(device)
        tokens = model.generate(
            **inputs, max_new_tokens=max_tokens, do_sample=False, pad_token_id=tokenizer.pad_token_id
        )
        return list(tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True))

    return complete


def rating_in(answer: str) -> float | None:
    """The last rating of an answer, if it is one from 1 to 5."""
    ratings = re.findall(r"Rating\W*?:[\s*]*(\d+(?:\.\d+)?)(?:\s*(?:/|out of)\s*(\d+))?", answer)
    return (
        float(ratings[-1][0]) if ratings and 1 <= float(ratings[-1][0]) <= 5 and ratings[-1][1] in ("", "5") else None
    )


def judge(complete: Complete, sources: Sequence[str], outputs: Sequence[str], batch: int = 16) -> Scores:
    """Each aspect's mean, over all, the short and the long sources. Answers with no rating are counted apart."""
    is_long = [len(source.split()) >= LONG_FROM for source in sources]
    scores: Scores = {"judge_n": len(sources), "judge_n_long": sum(is_long), "judge_unparsed": 0}
    with Progress("judging", len(ASPECTS) * len(sources), "answer") as progress:
        for aspect, criterion in ASPECTS.items():
            prompts = [
                PROMPT.format(criterion=criterion, source=s, output=o) for s, o in zip(sources, outputs, strict=True)
            ]
            ratings: list[float | None] = []
            for start in range(0, len(prompts), batch):
                ratings += map(rating_in, answers := complete(prompts[start : start + batch]))
                progress.advance(len(answers))
            scores["judge_unparsed"] += ratings.count(None)
            for part, lengths in (("", (False, True)), ("_short", (False,)), ("_long", (True,))):
                rated = [r for r, long in zip(ratings, is_long, strict=True) if r is not None and long in lengths]
                scores[f"judge_{aspect}{part}"] = fmean(rated) if rated else math.nan
    return scores
