import pytest
import torch

from imgflow.flow import Constant, Curriculum, Geometric, LogitNormal, Timing, Uniform, Unrolled
from imgflow.flow.timing import WEIGHTINGS

GENERATOR = torch.default_generator


def test_stratified_times_have_one_in_each_stratum_in_no_order():
    strata = (Uniform()(50, GENERATOR) * 50).long().tolist()
    assert sorted(strata) == list(range(50)) != strata


@pytest.mark.parametrize("stratified", [True, False])
def test_logit_normal_times_have_their_mean_and_sigma(stratified):
    sigma, mean = torch.std_mean(LogitNormal(-1.2, 1.2, stratified)(50_000, GENERATOR).logit())
    assert (mean.item(), sigma.item()) == pytest.approx((-1.2, 1.2), abs=0.02)


@pytest.mark.parametrize(
    ("name", "values"),
    [("uniform", [1, 1, 1]), ("min_snr", [0.5, 1, 1]), ("smooth", [0.0475 / 0.14875, 1, 0]), ("x0", [0.05, 0.5, 1])],
)
def test_weightings(name, values):
    assert WEIGHTINGS[name](torch.tensor([0.05, 0.5, 1.0])).tolist() == pytest.approx(values)


@pytest.mark.parametrize(("window", "largest"), [(1, 128), (2, 64), (3, 32), (5, 16)])
def test_geometric_steps_are_all_the_powers_of_two_that_fit(window, largest):
    sizes = (Geometric()(2000, window, 0.0, GENERATOR) * 128).unique().tolist()
    assert sizes == [2**i for i in range(largest.bit_length())]


def test_the_curriculum_raises_the_step_count():
    assert [round(1 / Curriculum(10)(1, 2, p, GENERATOR).item()) for p in (0, 0.5, 1)] == [10, 55, 100]


@pytest.mark.parametrize("schedule", [Constant(), Geometric(), Curriculum(5)])
@pytest.mark.parametrize("times", [Uniform(), LogitNormal()])
def test_a_window_never_runs_past_the_data(schedule, times):
    draw = Unrolled(window=5).draw((1000, 2), Timing(times, schedule, progress=0.0), GENERATOR)
    assert (draw.t - 5 * draw.d).min() > -1e-6 and draw.t.max() <= 1


@pytest.mark.parametrize(("dimensions", "ratio"), [(100, 1), (4096, 1), (4 * 4096, 2)])
def test_four_times_the_values_get_twice_the_noise(dimensions, ratio):
    t = LogitNormal(shift_above=4096).for_size(dimensions)(10_001, GENERATOR).median().item()
    assert t / (1 - t) == pytest.approx(ratio, rel=0.01)
