from pathlib import Path

from rubick_opt import Scheduler


def test_a_version_1_state_still_opens_and_goes_on():
    """The file was written by the first release. Never write it again: migrate what reads it."""
    scheduler = Scheduler.load(Path(__file__).with_name("state_version_1.json"), clock=lambda: 1700)
    jobs = {job.name: job for job in scheduler.instance().jobs}
    assert (jobs["fixed"].remaining_work, jobs["elastic"].metadata) == (700, {"owner": "nlp"})
    assert scheduler.instance().profiles["m"][1].throughput == 2.5
    scheduler.finish("done")  # it is remembered as ended
    (stop,) = scheduler.open_steps
    scheduler.confirm(stop.id)
    assert [(step.action, step.job, step.nodes) for step in scheduler.decide()] == [("start", "urgent", stop.nodes)]
