import json
from dataclasses import asdict
from itertools import pairwise

import pytest
import torch
from kit import S, gaussian_field

from imgflow.flow import dopri5, euler, heun, multistep
from imgflow.flow.fitted import FittedSolver, fit_solver, record
from imgflow.flow.solvers import GRIDS, dyadic, karras, uniform

NOISE = torch.linspace(-2, 2, 12, dtype=torch.float64).reshape(4, 3)


def error(solver, times):
    return (solver(gaussian_field, NOISE, times) - S * NOISE).abs().max().item()


@pytest.mark.parametrize(("solver", "order"), [(euler, 1), (heun, 2), (multistep, 2)])
def test_the_error_falls_at_the_solvers_order(solver, order):
    assert error(solver, uniform(512)) / error(solver, uniform(1024)) == pytest.approx(2**order, rel=0.15)
    assert error(solver, karras(200)) < 0.05**order


def test_dopri5_meets_its_tolerance_and_stays_between_noise_and_data():
    times = []

    def watched(x, t, d):
        times.append(float(t))
        return gaussian_field(x, t)

    torch.testing.assert_close(dopri5(watched, NOISE, [1.0, 0.0]), S * NOISE, atol=1e-4, rtol=0)
    assert min(times) >= 0 and max(times) <= 1


@pytest.mark.parametrize("solver", [heun, multistep, dopri5])
def test_a_reversed_grid_carries_data_back_to_its_noise(solver):
    torch.testing.assert_close(solver(gaussian_field, S * NOISE, uniform(200)[::-1]), NOISE, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("solver", "steps"), [(euler, [0.5, 0.5]), (heun, [0, 0, 0]), (multistep, [0, 0])])
def test_only_euler_tells_the_model_its_step(solver, steps):
    seen = []
    solver(lambda x, t, d: seen.append(d) or x, NOISE, uniform(2))
    assert seen == steps


@pytest.mark.parametrize("steps", [1, 2, 3, 7, 50, 129])
@pytest.mark.parametrize("grid", GRIDS.values())
def test_a_grid_falls_from_noise_to_data(grid, steps):
    times = grid(steps)
    assert (len(times), times[0], times[-1]) == (steps + 1, 1, 0)
    assert all(a > b for a, b in pairwise(times))


def test_the_karras_grid_is_even_in_the_seventh_root_of_sigma():
    roots = torch.tensor([(t / (1 - t)) ** (1 / 7) for t in karras(18)[1:-1]])
    torch.testing.assert_close(roots, torch.linspace(80 ** (1 / 7), 0.002 ** (1 / 7), 18)[1:])


@pytest.mark.parametrize("steps", range(1, 20))
def test_the_dyadic_grid_has_only_steps_that_a_shortcut_model_trained_on(steps):
    for t, t_next in pairwise(dyadic(steps)):
        assert t - t_next in [0.5**level for level in range(6)]
        assert t % (t - t_next) == 0


def test_a_fitted_solver_beats_the_multistep_one_on_noise_it_has_not_seen():
    scales = torch.logspace(-1, 0.5, 32, dtype=torch.float64)

    def field(x, t, d):
        return (t - (1 - t) * scales**2) * x / ((1 - t) ** 2 * scales**2 + t**2)

    fit, test = torch.randn(2, 16, 32, dtype=torch.float64)
    solver, _ = fit_solver(field, record(field, fit, uniform(80)), 6)
    fitted, plain = (
        (s(field, test, t) - scales * test).norm() for s, t in ((solver, solver.times), (multistep, uniform(6)))
    )
    assert len(solver.times) == 7 and fitted < plain / 3


@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 8, 12)])
def test_a_solver_fitted_to_pictures_gains_from_their_frequencies(shape):
    frequency = torch.fft.fftfreq(shape[1])[:, None].hypot(torch.fft.fftfreq(shape[2]))
    scales = 0.05 / (frequency + 0.02)

    def field(x, t, d):
        gain = (t - (1 - t) * scales**2) / ((1 - t) ** 2 * scales**2 + t**2)
        return torch.fft.ifft2(gain * torch.fft.fft2(x.reshape(-1, *shape))).real.reshape(x.shape)

    def error(fit, test):
        solver, _ = fit_solver(field, record(field, fit, uniform(80)), 2)
        saved = FittedSolver(**json.loads(json.dumps(asdict(solver))))
        return (saved(field, test, saved.times) - multistep(field, test, uniform(80))).norm()

    noise = torch.randn(2, 16, *shape)
    assert error(*noise) < 0.8 * error(*noise.flatten(2))


def test_a_saved_solver_with_one_weight_for_all_frequencies_still_samples_pictures():
    solver, noise = FittedSolver([1, 0.5, 0], [[1, -0.5], [1, -0.5, -0.5]]), torch.randn(2, 3, 4, 4)
    fitted, plain = (s(lambda x, t, d: (t * x).sin(), noise, solver.times) for s in (solver, euler))
    torch.testing.assert_close(fitted, plain)


@pytest.mark.parametrize("name", ["uniform", "log_sigma", "dyadic"])
def test_the_first_step_of_a_grid_shrinks_to_nothing(name):
    coarse, fine = (1 - GRIDS[name](steps)[1] for steps in (100, 10_000))
    assert fine < coarse / 20


def test_multistep_does_not_magnify_an_error_in_a_short_first_step():
    def wrong_at_the_start(x, t, d):
        return torch.full_like(x, float(t == 1))

    assert multistep(wrong_at_the_start, torch.zeros(1, 1), [1, 0.99, 0]).abs() < 1
