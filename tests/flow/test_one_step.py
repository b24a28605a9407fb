from dataclasses import replace

import pytest
import torch
from kit import gaussian_batch, gaussian_field, gaussian_mean_velocity

from imgflow.flow import Flow, LogitNormal, MeanFlow, Model, Shortcut, Timing
from imgflow.flow.meanflow import mean_velocity_and_target

GENERATOR = torch.default_generator
EXACT = Model(gaussian_mean_velocity, min_step=0.0)


def drawn(objective, n):
    draw = objective.draw((n, 3), Timing(), GENERATOR)
    return replace(gaussian_batch(n), t=draw.t.double(), d=draw.d.double())


@pytest.mark.parametrize("size", [2, 8, 64])
def test_shortcut_meets_every_step_size_at_every_batch_size(size):
    draws = [Shortcut().draw((size, 3), Timing(), GENERATOR) for _ in range(700)]
    t, d = (torch.cat([getattr(draw, name)[::8] for draw in draws]) for name in "td")
    sizes, counts = d.unique(return_counts=True)
    assert sizes.tolist() == [0.5**level for level in range(6, -1, -1)]
    assert counts.min() > 0.6 * counts.max()
    assert (t % d == 0).all() and (t >= d).all() and (t <= 1).all()
    assert all(int((draw.d > 0).sum()) == -(-size // 8) for draw in draws)


def test_the_exact_mean_velocity_has_no_shortcut_loss():
    batch = drawn(Shortcut(share=0.25), 64)
    loss, taught = Shortcut(share=0.25).loss(EXACT, batch, EXACT), batch.d > 0
    assert loss[taught].max() < 1e-20
    torch.testing.assert_close(loss[~taught], Flow().loss(EXACT, batch, EXACT)[~taught])
    plain = Model(gaussian_field)
    assert Shortcut(share=0.25).loss(plain, batch, plain)[batch.d == 1].min() > 1e-3


def test_the_smallest_step_is_taught_by_the_field():
    objective, asked = Shortcut(share=0.5, levels=2), []
    teacher = Model(lambda x, t, d: asked.append(d) or x, min_step=objective.min_step)
    batch = drawn(objective, 4)
    objective.loss(EXACT, batch, teacher)
    assert dict(zip(batch.d[::2].tolist(), asked[0].tolist(), strict=True)) == {1: 0.5, 0.5: 0}


def test_a_slice_of_the_batch_has_the_same_losses():
    batch, model = drawn(Shortcut(share=0.25), 16), Model(gaussian_field)
    whole = Shortcut(share=0.25).loss(model, batch, model)
    for start, stop in ((0, 3), (5, 7), (7, 16)):
        rows = {name: getattr(batch, name)[start:stop] for name in ("data", "noise", "t", "d", "weight")}
        part = Shortcut(share=0.25).loss(model, replace(batch, start=start, **rows), model)
        torch.testing.assert_close(part, whole[start:stop])


def test_algorithm_1_has_both_losses_on_every_row_and_no_gradient_through_the_teacher():
    objective, scale = Shortcut(continuous=True, teacher="online"), torch.tensor(2.0, requires_grad=True)
    batch, learning = drawn(objective, 32), []
    assert (batch.d > 0).all() and (batch.d <= batch.t).all()
    torch.testing.assert_close(objective.loss(EXACT, batch, None), Flow().loss(Model(gaussian_field), batch, None))
    objective.loss(Model(lambda x, t, d: learning.append(torch.is_grad_enabled()) or scale * x), batch, None)
    assert learning == [True, True, False, False]


def test_meanflows_target_is_the_exact_gaussian_mean_velocity():
    batch = gaussian_batch(d=0.3)
    u, target = mean_velocity_and_target(EXACT, batch.x, batch.t, batch.d, gaussian_field(batch.x, batch.t))
    torch.testing.assert_close(target, u)
    assert not torch.allclose(u, gaussian_field(batch.x, batch.t), atol=1e-2)


def test_meanflow_draws_and_weights_as_published():
    draw = MeanFlow().draw((20_000, 3), Timing(LogitNormal(-0.6, 1.6)), GENERATOR)
    assert (draw.d <= draw.t).all() and 0.27 < (draw.d == 0).float().mean() < 0.33
    batch = gaussian_batch(d=0.0)
    summed = 3 * Flow().loss(Model(gaussian_field), batch, None)
    torch.testing.assert_close(MeanFlow().loss(Model(gaussian_field), batch, None), summed / (summed + 1e-3) ** 0.75)
