"""The unrolling paper's mathematics, in float64."""

from dataclasses import replace

import pytest
import torch
from kit import S, gaussian_batch, gaussian_field, variance
from torch.autograd.functional import jacobian

from imgflow.flow import X0, Consistency, Direct, Field, Flow, Model, Unrolled, euler, interpolate
from imgflow.flow.estimators import hutchinson_variance, neighbour_variance, straightness, terminal_error
from imgflow.flow.unrolled import unroll

KINDS = [Field, X0, Direct]
WEIGHTS = torch.sin(torch.arange(9, dtype=torch.float64)).reshape(3, 3)


def small_model(kind=Field, weights=WEIGHTS):
    return Model(lambda x, t, d: torch.tanh(x @ weights + t[:, None]), kind(), min_step=0.0)


def loss_of(objective, model, batch):
    return objective.loss(model, batch, model)


def walk(model, batch, window):
    """States, times and velocities, worked out apart from the code under test."""
    xs, ts, vs = [batch.x], [batch.t[:, None]], []
    for _ in range(window):
        vs.append(model(xs[-1], ts[-1][:, 0], batch.d))
        xs.append(xs[-1] - batch.d[:, None] * vs[-1])
        ts.append(ts[-1] - batch.d[:, None])
    return xs, ts, vs


def norm(residual):
    return residual.square().mean(1)


@pytest.mark.parametrize("error", ["state", "field"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_window_of_one_is_flow_matching(kind, error):
    batch, model = gaussian_batch(), small_model(kind)
    batch = replace(batch, weight=batch.t)
    torch.testing.assert_close(loss_of(Unrolled(window=1, error=error), model, batch), loss_of(Flow(), model, batch))


@pytest.mark.parametrize("kind", KINDS)
def test_the_state_error_is_the_cumulative_error_of_eqs_22_and_50(kind):
    batch, model, d = gaussian_batch(), small_model(kind), 0.05
    xs, ts, vs = walk(model, batch, 5)
    cumulative = xs[5] - interpolate(batch.data, batch.noise, batch.t - 5 * d)
    eq22 = sum((xs[i] - ts[i] * vs[i] - batch.data) * d * ts[5] / (ts[i] * ts[i + 1]) for i in range(5))
    eq50 = -sum((vs[i] - (xs[i] - batch.data) / ts[i]) * d * ts[5] / ts[i + 1] for i in range(5))
    for form in (cumulative, eq22, eq50):
        torch.testing.assert_close(loss_of(Unrolled(window=5), model, batch), norm(form) / d**2)


def test_the_field_error_sums_each_steps_error_at_its_own_state():
    batch, model = gaussian_batch(), small_model()
    xs, ts, vs = walk(model, batch, 3)
    expected = norm(sum(vs[i] - (xs[i] - batch.data) / ts[i] for i in range(3)))
    torch.testing.assert_close(loss_of(Unrolled(window=3, error="field"), model, batch), expected)


def test_consistency_and_its_backward_form():
    batch, model = gaussian_batch(), small_model()
    xs, ts, vs = walk(model, batch, 3)
    forward = 0.8 * norm(vs[0] - batch.velocity) + 0.2 * norm(vs[0] - (vs[1] + vs[2]) / 2)
    backward = 0.8 * norm(vs[2] - (xs[2] - batch.data) / ts[2]) + 0.2 * norm(vs[2] - (vs[0] + vs[1]) / 2)
    for detach in (False, True):
        torch.testing.assert_close(loss_of(Consistency(window=3, detach=detach), model, batch), forward)
        torch.testing.assert_close(loss_of(Consistency(window=3, detach=detach, anchor="last"), model, batch), backward)


@pytest.mark.parametrize("kind", KINDS)
def test_the_transition_jacobians_are_eqs_38_to_40(kind):
    batch, model, t, d = gaussian_batch(1, t=0.6), small_model(kind), 0.6, 0.05

    def step(x):
        return unroll(model, replace(batch, data=x[None], noise=x[None]), [True, True])[1].x[0]

    network, eye = jacobian(lambda x: model.network(x[None], batch.t, batch.d)[0], batch.x[0]), torch.eye(3).double()
    expected = {Field: eye - d * network, X0: (1 - d / t) * eye + d / t * network, Direct: network}[kind]
    torch.testing.assert_close(jacobian(step, batch.x[0]), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "objective",
    [
        Unrolled(window=4),
        Unrolled(window=3, error="field", straighten=0.5, variance=0.1),
        Consistency(window=3),
        Consistency(anchor="last"),
    ],
)
def test_bptt_gradients_equal_finite_differences(objective, kind):
    batch = gaussian_batch()
    assert torch.autograd.gradcheck(
        lambda w: loss_of(objective, small_model(kind, w), batch), WEIGHTS.clone().requires_grad_()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_detaching_cuts_the_networks_input_and_nothing_else(kind):
    batch, weights = gaussian_batch(), WEIGHTS.clone().requires_grad_()
    xs, ts, _ = walk(small_model(kind), batch, 3)
    model = small_model(kind, weights)
    # For the field, the detached loss is the same function of the weights with every state held fixed.
    x, residual = batch.x, 0
    for i in range(3):
        v = kind().velocity(model.network(xs[i], ts[i][:, 0], batch.d), x, ts[i][:, 0], batch.d)
        x, residual = x - 0.05 * v, residual + v - batch.velocity
    expected, detached, full = (
        torch.autograd.grad(loss.sum(), weights)[0]
        for loss in (norm(residual), *(loss_of(Unrolled(window=3, detach=d), model, batch) for d in (True, False)))
    )
    torch.testing.assert_close(detached, expected)
    assert not torch.allclose(detached, full, rtol=1e-3)


@pytest.mark.parametrize(
    ("objective", "learning"),
    [
        (Consistency(window=3), [True, True, True]),
        (Consistency(window=3, detach=True), [True, False, False]),
        (Unrolled(window=3, detach=True), [True, True, True]),
    ],
)
def test_which_steps_get_a_gradient(objective, learning):
    each = [WEIGHTS.clone().requires_grad_() for _ in range(3)]
    calls = iter(each)
    loss_of(objective, Model(lambda x, t, d: torch.tanh(x @ next(calls))), gaussian_batch()).sum().backward()
    assert [weights.grad is not None for weights in each] == learning


@pytest.mark.parametrize("detach", [False, True])
def test_straightening_compares_raw_outputs_and_can_spare_the_later_one(detach):
    batch, outputs = gaussian_batch(), torch.randn(2, 8, 3, dtype=torch.float64, requires_grad=True)

    def loss(**options):
        calls = iter(outputs)
        return loss_of(Unrolled(**options), Model(lambda x, t, d: next(calls), X0()), batch)

    added = loss(straighten=0.3, straighten_detach=detach) - loss()
    torch.testing.assert_close(added, 0.3 * norm(outputs[1] - outputs[0]))
    (grad,) = torch.autograd.grad(added.sum(), outputs)
    assert grad[0].abs().max() > 1e-3 and (grad[1].abs().max() < 1e-12) == detach


@pytest.mark.parametrize("t", [0.1, 0.5, 0.9])
def test_eq_44_and_the_neighbours_find_the_gaussians_conditional_variance(t):
    batch, exact = gaussian_batch(20_000, t), S**2 * t**2 / variance(t)
    estimate = hutchinson_variance(Model(gaussian_field), batch.x, batch.t, 0.0, torch.randn_like(batch.x))
    assert estimate.mean().item() == pytest.approx(exact, rel=0.02)
    near = neighbour_variance(batch.data[:4000, :1], batch.noise[:4000, :1], batch.t[:4000])
    assert near.mean().item() == pytest.approx(exact, rel=0.1)


def test_the_variance_regulariser():
    batch, model = gaussian_batch(t=0.5), Model(gaussian_field)
    plain, size = loss_of(Flow(), model, batch), norm(model(batch.x, batch.t))
    torch.testing.assert_close(loss_of(Flow(0.1, variance_rate=2), model, batch) - plain, 0.1 * torch.e * size)
    probed = replace(batch, probe=torch.ones_like(batch.x))
    added = loss_of(Flow(0.1, "hutchinson"), model, probed) - plain
    torch.testing.assert_close(added, 0.1 * S**2 * 0.25 / variance(0.5) * size)
    expanding = Model(lambda x, t, d: 4 * x)  # its estimate is negative
    torch.testing.assert_close(loss_of(Flow(0.1, "hutchinson"), expanding, probed), loss_of(Flow(), expanding, batch))


def test_the_estimators_of_the_terminal_error():
    batch = gaussian_batch()
    biased = Model(lambda x, t, d: batch.velocity + 0.3)
    for window in (1, 5, 100):
        found = terminal_error(biased, batch.data, batch.noise, batch.t, window, 100)
        torch.testing.assert_close(found, torch.full_like(found, 0.3))
    end = euler(gaussian_field, batch.noise, torch.linspace(1, 0, 101, dtype=torch.float64).tolist())
    found = terminal_error(Model(gaussian_field), batch.data, batch.noise, batch.t, 100, 100)
    torch.testing.assert_close(found, norm(end - batch.data).sqrt())


def test_straightness_is_zero_only_for_a_constant_velocity():
    noise = gaussian_batch().noise
    assert straightness(Model(lambda x, t, d: noise), noise, 10)[0].max() == 0
    bent = straightness(Model(lambda x, t, d: t[:, None].expand_as(x)), noise, 3)[0]
    assert bent[0].item() == pytest.approx((1 / 9 + 4 / 9) / 2)
