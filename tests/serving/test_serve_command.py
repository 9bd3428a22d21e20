"""`rubick-opt serve` as a real process, with real kills."""

import json
import random
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support import ROOT, job, node

COMMAND = [sys.executable, "-m", "rubick_opt", "serve"]


@contextmanager
def serving(*words):
    with subprocess.Popen([*COMMAND, *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def send(process, *requests):
    process.stdin.write("".join(json.dumps(request) + "\n" for request in requests).encode())


def ask(process, op, **fields):
    send(process, {"op": op, **fields})
    reply = json.loads(process.stdout.readline())
    assert reply["ok"], reply
    return reply


def test_a_kill_at_any_moment_loses_no_acknowledged_event_and_no_step(tmp_path):
    rng, submitted, handed_out = random.Random(0), set(), {}
    for life in range(4):
        with serving("--state", tmp_path / "state") as process:
            ask(process, "add_node", node=node("n", 512))
            assert submitted <= {each["name"] for each in ask(process, "instance")["instance"]["jobs"]}
            open_steps = {step["id"]: step for step in ask(process, "open_steps")["steps"]}
            assert handed_out.items() <= open_steps.items()
            assert len({step["job"] for step in open_steps.values()}) == len(open_steps)
            for name in [f"{life}-{i}" for i in range(12)]:
                send(process, {"op": "submit", "id": name, "jobs": [job(name, 1)]}, {"op": "decide"})
            lines = [process.stdout.readline() for _ in range(rng.randrange(2, 20))]
            process.kill()
            for line in lines + process.stdout.readlines():
                reply = json.loads(line)
                assert reply["ok"]
                submitted |= {reply["id"]} - {None}
                handed_out |= {step["id"]: step for step in reply.get("steps", ())}
    assert len(handed_out) >= 5


def test_two_servers_cannot_share_a_file_under_any_name(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "state")
    with serving("--state", tmp_path / "link") as first:
        ask(first, "add_node", node=node("n"))  # which replaces the file
        second = subprocess.run([*COMMAND, "--state", tmp_path / "state"], input="", capture_output=True, text=True)
        assert (second.returncode, second.stdout) == (2, "")
        assert second.stderr == f"error: {tmp_path / 'state'}: another server is using this state file\n"
        first.stdin.close()
        assert first.wait() == 0
    assert (tmp_path / "link").is_symlink()


def test_a_policy_that_prints_or_reads_does_not_disturb_the_protocol(tmp_path):
    (tmp_path / "loud.py").write_text(
        "import os, sys\nprint('loaded')\n"
        "def loud(turn):\n    print('turn', sys.stdin.read(), end='')\n    os.write(1, b'raw')\n    sys.exit(3)\n"
    )
    words = ROOT / "instances/one-job.json", "--policy", f"{tmp_path}/loud.py:loud"
    lines = '{"op": "decide", "id": 1}\n{"op": "open_steps", "id": 2}\n'
    done = subprocess.run([*COMMAND, *words], input=lines, capture_output=True, text=True, check=True)
    assert [(each["id"], each["ok"]) for each in map(json.loads, done.stdout.splitlines())] == [(1, False), (2, True)]
    assert all(word in done.stderr for word in ("loaded", "turn", "raw"))


@pytest.mark.parametrize("words", [["none.yaml"], ["--state", "instances"]])
def test_a_bad_start_gets_one_message(words):
    done = subprocess.run([*COMMAND, *words], input="", capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert done.stderr.startswith(f"error: {words[-1]}: ")


def test_a_version_1_state_file_still_opens(tmp_path):
    """A server of the first release was killed and left this file. Never write it again: migrate what reads it."""
    (state := tmp_path / "state").write_bytes((ROOT / "tests/serving/state_version_1.jsonl").read_bytes())
    with serving("--state", state) as process:
        assert [(step["action"], step["job"]) for step in ask(process, "open_steps")["steps"]] == [("start", "b")]
        assert ask(process, "instance")["instance"]["jobs"][0]["remaining_work"] == 810
