import re
import subprocess
import sys

import pytest

from tests import support


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_reward_rises_and_the_rollouts_logprobs_are_the_trainers():
    command = [sys.executable, support.ROOT / "examples/rlhf.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    steps = re.findall(r"reward (\S+)  logprob gap (\S+)", done.stdout)
    rewards, gaps = ([float(value) for value in column] for column in zip(*steps, strict=True))
    assert len(rewards) == 12
    assert sum(rewards[-3:]) > 2 * sum(rewards[:3])
    assert max(gaps) < 1e-3
