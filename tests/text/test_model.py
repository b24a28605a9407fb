import json
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import words

import imgflow
from imgflow import UserError
from imgflow.api.tasks import resolve
from imgflow.flow import X0
from imgflow.flow.model import Call
from imgflow.runtime.ranks import Ranks
from imgflow.text.candidates import most_agreed
from imgflow.text.denoiser import TokenFlow
from imgflow.text.task import TextTask
from imgflow.text.vocabulary import BLANK, KEEP, RESERVED
from imgflow.training.batches import Batches
from imgflow.training.learner import Learner

RANKS = Ranks(torch.device("cpu"))
SOURCES = ["ba be bi", "gu fo da ce hi hu", "co co", "he ha ho ge"]
PAPER = {
    "train.steps": 700,
    "train.batch_size": 32,
    "optimizer": "muon",
    "optimizer.lr": 0.01,
    "optimizer.weight_decay": 0,
}


def prepared(recipe, text_settings, **changes):
    config = resolve(recipe, text_settings | {key.replace("__", "."): value for key, value in changes.items()})
    task = TextTask(config, RANKS)
    return task, Learner(config, task.model, RANKS), Batches(task, config, RANKS, "train")


@pytest.fixture(scope="module")
def runs(text_settings, tmp_path_factory):
    """Both formulations, trained until they do the task."""
    extended = {"model.self_conditioning": True, "data.source_dropout": 0.1}
    changes = {
        "text_small": {"train.steps": 150, "optimizer.lr": 0.01, "sample.blank_penalty": 0, "sample.temperature": 1},
        "qqp": PAPER | extended | {"model.init": "frozen"},
    }
    folder = tmp_path_factory.mktemp("runs")
    return {
        name: imgflow.train(name, text_settings | own | {"run_dir": folder / name}) for name, own in changes.items()
    }


@pytest.fixture(params=["text_small", "qqp"])
def run(request, runs):
    return runs[request.param]


def test_it_learns_the_task_also_with_frozen_embeddings(run):
    scores = run.result["scores"][0]
    assert scores["bleu"] > 85 > scores["bleu_copy"]
    assert (scores["split"], scores["nfe"], scores["empty"], run.best.scores["split"]) == ("test", 1, 0, "valid")
    for steps in (1, 3):
        assert imgflow.load(run).sample(SOURCES[:1], steps) == ["please ba be bi"]


@pytest.mark.parametrize("recipe", ["text_small", "qqp"])
def test_an_output_depends_on_neither_its_batch_nor_the_padding(recipe, text_settings):
    model = imgflow.load(imgflow.train(recipe, text_settings | {"sample.temperature": 1, "eval.every": 0}))
    together = model.sample(SOURCES, steps=2)
    assert together == [model.sample([source], steps=2)[0] for source in SOURCES] != model.sample(SOURCES, 2, seed=1)
    model.card.data["buckets"] = False
    assert model.sample(SOURCES[::-1], steps=2) == together[::-1]


def test_an_output_does_not_depend_on_the_reference(run, cli):
    found = []
    for name, target in (("short", "ba"), ("long", "be bi " * 20)):
        Path(f"{name}.jsonl").write_text("".join(json.dumps({"src": s, "trg": target}) + "\n" for s in SOURCES))
        found.append(json.loads(cli("eval", run, f"reference={name}.jsonl").out))
    assert found[0]["bleu_source"] == found[1]["bleu_source"] > 0 and found[0]["protocol"] != found[1]["protocol"]


def test_sample_writes_a_line_for_each_line(run, cli):
    Path("in.txt").write_text("\ufeffba be bi\r\n\r\n" + "ba " * 50_000 + "\n  \nba\u2028be bi", encoding="utf-8")
    assert "1 lines were cut" in cli("sample", run, "input=in.txt", "out=out.txt").err
    lines = Path("out.txt").read_text().split("\n")
    assert [lines[i] for i in (0, 1, 3, 4, 5)] == ["please ba be bi", "", "", "please ba be bi", ""] and len(lines) == 6
    assert "is read as an input" in cli("sample", run, "input=in.txt", "out=in.txt", status=2).err


def test_candidates_and_guidance_are_counted_in_the_calls(runs, cli):
    assert json.loads(cli("eval", runs["qqp"], "steps=2", "candidates=3", "guidance=0.5").out)["nfe"] == 12
    assert most_agreed([[9, 8], [1, 2, 3], [1, 2, 3, 4], [2, 3, 4]]) == [1, 2, 3, 4]


def test_minimum_bayes_risk_beats_one_noisy_candidate(runs, cli):
    one, many = (json.loads(cli("eval", runs["qqp"], "temperature=4", f"candidates={n}").out)["bleu"] for n in (1, 12))
    assert many > one + 5


def test_guidance_hides_the_source_and_changes_the_output(runs, text_settings, monkeypatch):
    _, _, batches = prepared(
        "qqp", text_settings, data__source_dropout=0.25, train__batch_size=400, train__micro_batch=None
    )
    assert batches(0)[0].examples.condition["hidden"].float().mean().item() == pytest.approx(0.25, abs=0.07)
    model = imgflow.load(runs["qqp"])
    source = torch.from_numpy(model.layout.source(model.tokenise(["ba be", "co cu"]), 2))
    x, t = torch.randn(1, 8, 32).expand(2, -1, -1), torch.ones(2)
    seeing, blind = (
        model.denoiser(x, t, t, source=source, hidden=torch.full((2,), hidden)) for hidden in (False, True)
    )
    assert torch.allclose(*blind, atol=1e-5) and not torch.allclose(*seeing, atol=0.1)
    plain, forward = model.sample(SOURCES), type(model.denoiser).forward

    def wild_when_blind(self, x, t, d, **condition):
        """Guidance alone may only confirm the right answer."""
        return forward(self, x, t, d, **condition) + 100 * condition["hidden"][:, None, None] * torch.randn_like(x)

    monkeypatch.setattr(type(model.denoiser), "forward", wild_when_blind)
    assert model.sample(SOURCES) == plain != model.sample(SOURCES, guidance=1)


def test_self_conditioning_is_learnt_and_used(runs):
    model, fed = imgflow.load(runs["qqp"]), []
    assert model.denoiser.network.estimate.weight.abs().max() > 0.01
    model.denoiser.network.register_forward_hook(
        lambda _, a, k, out: fed.append((k["estimate"], out)), with_kwargs=True
    )
    model.sample(SOURCES[:1], steps=2)
    assert not fed[0][0].any() and torch.equal(fed[1][0], fed[0][1])


@pytest.mark.parametrize("init", ["random", "bert", "embeddings", "frozen"])
def test_what_each_initialisation_takes_from_bert(init, text_settings, tiny_bert):
    from transformers import BertModel

    bert = BertModel.from_pretrained(tiny_bert)
    _, learner, batches = prepared("qqp", text_settings, model__init=init)
    network = learner.denoiser.network
    start, theirs = network.embeddings.detach().clone(), bert.embeddings.word_embeddings.weight[network.tokens]
    assert (torch.cosine_similarity(start[RESERVED:], theirs - theirs.mean(0)).min() > 0.99) == (init != "random")
    assert start.square().mean().item() == pytest.approx(1)
    same_layers = torch.equal(*(model.encoder.layer[0].output.dense.weight for model in (bert, network.bert)))
    assert same_layers == (init == "bert")
    learner.step(1, 4, batches(0))
    assert torch.equal(network.embeddings, start) == (init == "frozen")


def test_a_bert_of_another_size_is_refused(text_settings):
    with pytest.raises(UserError, match=r"model\.layers=1"):
        prepared("qqp", text_settings, model__init="bert", model__layers=2)


def test_the_rounding_loss_is_eq_10_at_every_position(text_settings):
    _, learner, batches = prepared("qqp", text_settings, model__embedding=4)
    condition, table = batches(0)[0].examples.condition, learner.denoiser.network.embeddings
    symbols = torch.cat([condition["source"], condition["target"]], 1)
    weight = torch.cat([condition["source"] != BLANK, condition["weight"]], 1)
    each = -(table[symbols] @ table.T).log_softmax(2).gather(2, symbols[..., None])[..., 0]
    torch.testing.assert_close(
        learner.denoiser.terms(condition["target"], condition)["rounding"], (each * weight).sum(1) / weight.sum(1)
    )


def test_the_token_shortcut_aims_where_two_half_steps_end():
    table, x, t, d = torch.randn(5, 3), torch.randn(1, 2, 3), torch.tensor([0.75]), torch.tensor([0.5])
    model = TokenFlow(None, X0(), condition={"weight": torch.ones(1, 2)}, embeddings=table)
    first = Call(x, t, d / 2, torch.randn(1, 2, 5))
    second = Call(x - d / 2 * model.velocity(first), t - d / 2, d / 2, torch.randn(1, 2, 5))
    logits = torch.zeros(1, 2, 5, requires_grad=True)
    (grad,) = torch.autograd.grad(model.shortcut_error(Call(x, t, d, logits), model, first, second), logits)
    best = Call(x, t, d, (0.2 - 2 * grad).log())  # cross-entropy's gradient is the softmax less its target
    torch.testing.assert_close(model.velocity(best), (model.velocity(first) + model.velocity(second)) / 2)


@pytest.fixture(scope="module")
def layouts(runs):
    return [imgflow.load(run).layout for run in runs.values()]


@settings(max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(*[st.lists(st.integers(7, 12), min_size=1, max_size=6)] * 2), min_size=1, max_size=4))
def test_a_target_reads_back_from_its_slots(layouts, pairs):
    sources, targets = zip(*pairs, strict=True)
    for layout in layouts:
        symbols, _ = layout.target(sources, targets, 6)
        assert list(map(layout.read, symbols.tolist(), sources)) == list(targets)


def test_alignment_keeps_shared_tokens_and_padding_cannot_dominate(layouts):
    aligned, concatenated = layouts
    symbols, _ = aligned.target([[7, 8, 9, 10]], [[8, 11, 9, 10]], 4)
    assert (symbols[0] == KEEP).nonzero()[0].tolist() == [3, 5, 7]
    symbols, weight = concatenated.target([[7] * 40], [[8]], 40)
    assert weight[symbols == BLANK].sum() == pytest.approx(weight[symbols != BLANK].sum())


def test_buckets_hold_like_lengths_and_every_pair(text_settings):
    task, _, _ = prepared("qqp", text_settings)
    count = len(task.train.sources) // 16
    batches = [task.train.batch(index, 16, 0) for index in range(count)]
    assert len({row for batch in batches for row in batch}) == count * 16
    assert max(task.train.lengths[batch].max() - task.train.lengths[batch].min() for batch in batches) <= 1


def test_the_papers_fixed_length_gives_the_same_loss(text_settings):
    losses = []
    for buckets in (False, True):
        torch.manual_seed(0)
        _, learner, batches = prepared("qqp", text_settings, data__buckets=buckets)
        (micro,) = batches(0)
        if not buckets:
            fixed = micro
            assert micro.examples.condition["source"].shape[1] + micro.examples.noise.shape[1] in (127, 128)
        noise = fixed.examples.noise[:, : micro.examples.noise.shape[1]]
        losses.append(learner.loss(fixed._replace(examples=micro.examples._replace(noise=noise))).total)
    torch.testing.assert_close(*losses)


def test_cut_pairs_are_counted(text_settings, cli):
    lines = Path(text_settings["data.source"]).read_text()
    Path("f").mkdir()
    Path("f/train.jsonl").write_text(lines + json.dumps({"src": "ba", "trg": "be " * 30}) + '\n{"src": "", "trg": "a"}')
    Path("f/dev.jsonl").write_text(lines)
    shown = cli("prepare", "recipe=qqp", *words(text_settings), "data.source=f").out
    assert "601 pairs" in shown and "1 cut to fit" in shown and "1 dropped with an empty side" in shown


def test_a_text_model_can_be_fine_tuned(runs, text_settings):
    data = {key: value for key, value in text_settings.items() if not key.startswith("model.")}
    tuned = imgflow.train(
        "text_small", data | {"init_from": runs["text_small"], "objective": "flow", "optimizer.lr": 0}
    )
    assert imgflow.load(tuned).sample(SOURCES[:1], blank_penalty=0) == ["please ba be bi"]
