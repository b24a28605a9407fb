from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import S

from imgflow.flow import ExactOT, Independent, Sinkhorn
from imgflow.flow.couplings import pairing_cost


def cost(data, noise):
    return (data - noise).square().sum().item()


def test_exact_ot_is_the_cheapest_permutation():
    data, noise = torch.randn(2, 6, 4)
    cheapest = min(cost(data, noise[list(order)]) for order in permutations(range(6)))
    assert cost(data, ExactOT()(data, noise)) == pytest.approx(cheapest)


def test_between_gaussians_ot_approaches_the_exact_map():
    data, noise = S * torch.randn(1000, 1), torch.randn(1000, 1)
    assert (S * ExactOT()(data, noise) - data).abs().mean() < 0.04
    assert torch.equal(Independent()(data, noise), noise)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([ExactOT, Sinkhorn]), st.integers(1, 24), st.none() | st.integers(2, 9), st.integers(1, 3))
def test_noise_is_used_once_and_stays_in_its_group_and_class(kind, n, group, kinds):
    generator = torch.Generator().manual_seed(n)
    data, classes = torch.randn(n, 1, generator=generator), torch.randint(kinds, (n,), generator=generator)
    order = kind(group)(data, torch.arange(n)[:, None] / 8, classes).mul(8).long().flatten()
    assert sorted(order.tolist()) == list(range(n))
    assert torch.equal(classes[order], classes)
    assert torch.equal(order // (group or n), torch.arange(n) // (group or n))


@pytest.mark.parametrize(("dimensions", "scale"), [(2, 1.0), (2, 1e4), (3072, 1.0)])
def test_sinkhorn_lies_between_ot_and_independence_at_any_scale(dimensions, scale):
    data, noise = scale * torch.randn(2, 64, dimensions, dtype=torch.float64)
    best, sharp, soft = (cost(data, c(data, noise)) for c in (ExactOT(), Sinkhorn(epsilon=0.02), Sinkhorn(epsilon=1.0)))
    assert best < sharp < soft < cost(data, noise)


def test_the_sinkhorn_plan_of_gaussians_has_the_known_correlation():
    points = torch.special.ndtri((torch.arange(400, dtype=torch.float64) + 0.5) / 400)[:, None]
    costs = pairing_cost(points, points).numpy()
    plan, strength = Sinkhorn(epsilon=0.5).plan(costs), 0.5 * costs.mean()
    exact = np.sqrt(1 + (strength / 4) ** 2) - strength / 4
    assert (plan * (points @ points.T).numpy()).sum() / 400 == pytest.approx(exact, abs=0.01)


def test_sinkhorn_says_when_it_has_not_converged():
    with pytest.raises(ArithmeticError, match="did not converge"):
        Sinkhorn(epsilon=1e-4, max_iterations=5)(*torch.randn(2, 64, 2))
