import pytest
import torch
from kit import S, gaussian_field
from torch.distributions import MultivariateNormal, Normal

from imgflow.flow.likelihood import log_density

COVARIANCE = torch.tensor([[1.0, 0.8, 0], [0.8, 1, 0.3], [0, 0.3, 0.5]], dtype=torch.float64)
CORRELATED = MultivariateNormal(torch.zeros(3, dtype=torch.float64), COVARIANCE)


def correlated_field(x, t, d):
    identity = torch.eye(3, dtype=x.dtype)
    return x @ torch.linalg.solve((1 - t) ** 2 * COVARIANCE + t**2 * identity, t * identity - (1 - t) * COVARIANCE)


def test_the_exact_density_converges_at_second_order():
    x = CORRELATED.sample((20,))
    coarse, fine = ((log_density(correlated_field, x, n) - CORRELATED.log_prob(x)).abs().max() for n in (50, 100))
    assert coarse < 0.02 and coarse / fine == pytest.approx(4, rel=0.25)


def test_hutchinson_is_noisy_and_right_on_average():
    signs = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0], dtype=torch.float64)] * 3)
    x = CORRELATED.sample().expand(len(signs), 3)
    estimates = log_density(correlated_field, x, 100, signs)
    assert estimates.std() > 0.3 and (estimates - CORRELATED.log_prob(x)).mean().abs() < 0.01


@pytest.mark.parametrize("estimated", [False, True])
def test_a_sample_may_have_any_shape(estimated):
    x = S * torch.randn(4, 2, 3)
    probe = torch.randn_like(x).sign() if estimated else None
    with torch.no_grad():
        found = log_density(lambda x, t, d: gaussian_field(x.flatten(1), t).view_as(x), x, 100, probe)
    torch.testing.assert_close(found.float(), Normal(0, S).log_prob(x).sum((1, 2)), atol=0.01, rtol=0)
