"""The scenarios of benchmarks.operations, on one rack, and the cells of its table."""

import pytest
from msgspec.structs import asdict, replace

from benchmarks.operation_scenarios import SCENARIOS, trace_of
from benchmarks.operations import BASELINE, cells, settings_of
from rubick_opt.simulation import simulate


def baseline_on(scenario):
    return simulate(trace_of(scenario, 0, racks=1), **asdict(settings_of(scenario, True, BASELINE, 0)))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario_follows_its_seed_and_the_baseline_finishes_it(scenario):
    assert trace_of(scenario, 0, racks=1) == trace_of(scenario, 0, racks=1)
    assert trace_of(scenario, 0, racks=1).instance != trace_of(scenario, 1, racks=1).instance
    assert baseline_on(scenario).summary.unfinished == 0


def test_a_row_has_means_and_their_ratio_unless_jobs_are_unfinished():
    result = baseline_on("alike")

    def having(**figures):
        return replace(result, summary=replace(result.summary, **figures))

    optimised = [having(mean_delay_seconds=3600), having(mean_delay_seconds=7200)]
    assert cells(optimised, [having(mean_delay_seconds=21_600)])[0] == "1.50 / 6.00 (0.25x)"
    assert cells([having(unfinished=2)], [result])[:2] == ["unfinished: 2 / 0", "-"]
