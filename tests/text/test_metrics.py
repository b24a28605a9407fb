import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from kit import hub_model, tiny, words
from scipy.stats import ttest_rel

from imgflow.text.metrics import scoring
from imgflow.text.metrics.judge import judge, language_model, rating_in
from imgflow.text.metrics.outputs import Outputs

SOURCES = ["ba be bi bo bu", "ca ce ci co cu", "da de di do du"]
TARGETS = ["ba be bi bo fa", "ca ce ci co cu fo", "do du da de di"]


@pytest.fixture
def score(cli, tiny_bert):
    Path("pairs.jsonl").write_text(
        "".join(json.dumps({"src": s, "trg": t}) + "\n" for s, t in zip(SOURCES, TARGETS, strict=True))
    )

    def run(lines, *more, status=0):
        Path("out.txt").write_text("".join(f"{line}\n" for line in lines))
        printed = cli("eval", "out.txt", "reference=pairs.jsonl", f"tokenizer={tiny_bert}", *more, status=status)
        return printed.err if status else json.loads(printed.out)

    return run


def test_copying_shows_as_copying_and_does_not_win(score):
    copy, perfect = score([source.upper() for source in SOURCES]), score(TARGETS)
    # 14 of 15 words, 10 of 12 pairs, 6 of 9 triples and 3 of 6 fours match, and the references have 16 words.
    by_hand = 100 * math.exp(1 - 16 / 15) * (14 / 15 * 10 / 12 * 6 / 9 * 3 / 6) ** 0.25
    assert copy["bleu"] == copy["bleu_copy"] == perfect["bleu_copy"] == pytest.approx(by_hand)
    assert (copy["bleu_source"], copy["copied"], perfect["bleu"], perfect["rouge_l"]) == (100, 1, 100, 1)
    assert copy["ibleu"] == pytest.approx(0.8 * by_hand - 20)
    assert (copy["rouge1"], copy["rouge_l"]) == pytest.approx(((1.8 + 10 / 11) / 3, (1.4 + 10 / 11) / 3))


def test_empty_outputs_are_reported_and_missing_ones_refused(score):
    assert score(["", "", ""]) | {"bleu": 0, "empty": 1} == score(["", "", ""])
    assert "has 2 lines" in score(TARGETS[:2], status=2)


def test_the_paired_t_test(score):
    Path("other.txt").write_text("\n".join(SOURCES))
    found = score(TARGETS, "against=other.txt")
    assert found["rouge_l_p"] == pytest.approx(ttest_rel([1, 1, 1], [0.8, 10 / 11, 0.6]).pvalue)
    assert found["bleu_t"] > 0 and found["against_bleu"] == found["bleu_copy"]
    assert score(SOURCES, "against=other.txt")["bleu_p"] == 1


def test_bertscore_follows_meaning_whatever_the_batch():
    model, cpu = hub_model("FacebookAI/roberta-base"), torch.device("cpu")
    outputs = ["how do i learn python?", "how can i study python?", "the old mill burned down in the night", ""]
    scores = Outputs(outputs, outputs[:1] * 4, outputs).bertscore(model, None, cpu)
    assert scores[0] == pytest.approx(1, abs=1e-4) and scores[0] > scores[1] > scores[2] > scores[3] == 0
    assert Outputs([""], outputs[:1], outputs[1:2]).bertscore(model, None, cpu) == pytest.approx(scores[1:2], abs=1e-4)


def test_bertscore_spells_the_first_word_as_the_others(monkeypatch):
    from bert_score import utils

    seen, encode = [], utils.sent_encode

    def watched(tokenizer, sentence):
        seen.append(tokens := encode(tokenizer, sentence))
        return tokens

    monkeypatch.setattr(utils, "sent_encode", watched)
    Outputs([""], ["go go"], ["go go"]).bertscore(hub_model("FacebookAI/roberta-base"), None, torch.device("cpu"))
    assert seen and all(tokens[1] == tokens[2] for tokens in seen)


def test_the_judge_sees_the_source_and_the_output_in_one_case(score, monkeypatch):
    Path("pairs.jsonl").write_text('{"src": "BA Be", "trg": "ca"}')
    prompts = []
    monkeypatch.setattr(scoring, "language_model", lambda *_: lambda asked: prompts.extend(asked) or ["Rating: 3"])
    assert score(["Ba bi"], "metrics=judge")["judge_overall"] == 3
    assert all("\nba be\n" in prompt and "\nba bi\n" in prompt for prompt in prompts)


@pytest.mark.parametrize(("positions", "length"), [(4096, 2048), (100, 96)])
def test_the_judge_may_write_2048_tokens_or_fill_its_context(tiny_bert, positions, length, monkeypatch):
    from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=40, n_positions=positions, n_embd=4, n_layer=1, n_head=1)
    GPT2LMHeadModel(config).save_pretrained("judge")
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained("judge")
    monkeypatch.setattr(
        GPT2LMHeadModel, "generate", lambda _, max_new_tokens, **__: torch.full((1, 4 + max_new_tokens), 6)
    )
    assert len(language_model("judge", torch.device("cpu"))(["ba be"])[0].split()) == length


@pytest.mark.parametrize(
    ("answer", "rating"),
    [
        ("Fine.\nRating: 4", 4),
        ("Rating: 2 at first. **Rating:** 3/5.", 3),
        ("Rating: 10", None),
        ("Rating: 4/10", None),
        ("4", None),
    ],
)
def test_ratings(answer, rating):
    assert rating_in(answer) == rating


def test_the_judge_splits_at_nine_words_and_counts_what_does_not_parse():
    def complete(prompts):
        return [f"Rating: {prompt.split('Paraphrase:')[1].split()[0]}" for prompt in prompts]

    scores = judge(complete, ["w " * 8, "w " * 9, "w " * 9, "w"], ["5", "1", "2", "none"], batch=3)
    assert [scores[f"judge_overall{part}"] for part in ("", "_short", "_long")] == pytest.approx([8 / 3, 5, 1.5])
    assert (scores["judge_unparsed"], scores["judge_n_long"]) == (3, 2)


def test_any_causal_model_can_be_the_judge():
    complete = language_model(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), torch.device("cpu"), max_tokens=10)
    answers = complete(
        ["What is the capital of France?", "In one short sentence, tell me the name of the capital of Italy."]
    )
    assert "Paris" in answers[0] and "Rome" in answers[1]


def test_without_the_text_extra_images_work_and_text_says_what_to_install(text_settings):
    script = (
        "import sys; sys.modules.update(nltk=None, rouge_score=None, bert_score=None)\n"
        "from imgflow.cli.main import main\n"
        f"assert main({['train', *words(tiny())]}) == 0\n"
        f"sys.exit(main({['train', 'recipe=text_small', *words(text_settings)]}))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and 'pip install ".[text]"' in done.stderr
