"""The manual's examples of a policy and an objective, saved as a user would save them."""

import re

import pytest

from rubick_opt import load, solve

from support import ROOT, actions, job, node


@pytest.fixture
def mine(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/policies.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "mine.py").write_text("\n".join(each for each in examples if "def " in each))
    return tmp_path / "mine.py"


@pytest.mark.parametrize(("role", "name"), [("policy", "take_turns"), ("objective", "modest_first")])
def test_the_job_that_has_run_less_takes_over(mine, role, name):
    jobs = [job("old", 8, ["n"], run_seconds=9000, gpu_seconds=72_000, restart_seconds=0), job("new", 8)]
    decision = solve(load({"nodes": [node("n")], "jobs": jobs}), **{role: f"{mine}:{name}"})
    assert actions(decision) == {"old": "preempt", "new": "start"}
    assert (decision.bound is None) == (role == "policy")


@pytest.mark.parametrize("role", ["policy", "objective"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def mine(given):\n    return {}['x']\n", r"mine\.py, line 2: KeyError: 'x'"),
        ("\nimport no_such_module\n", r"mine\.py, line 2: ModuleNotFoundError"),
        ("def mine(:\n", r"mine\.py: SyntaxError: .*line 1"),
        ("def mine():\n    pass\n", r"mine\.py: TypeError: mine\(\) takes 0"),
    ],
)
def test_an_error_in_the_file_is_named_with_its_line(tmp_path, role, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(ValueError, match=f"^{role}: .*{message}"):
        solve({"nodes": [node("n")], "jobs": [job("a", 1)]}, **{role: f"{tmp_path / 'mine.py'}:mine"})
