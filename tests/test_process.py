"""What shows only in a process of its own."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from .helpers import train_command

BLOCK_TIME = "import ctypes; print(getattr(ctypes.CDLL(torch._C.__file__), 'kmp_get_blocktime', lambda: None)())"


def python(program, **variables):
    others = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "KMP_", "GOMP_"))}
    return subprocess.run(
        [sys.executable, "-c", program], env=others | variables, capture_output=True, text=True, check=True
    )


def test_loading_a_config_prints_nothing():
    done = python("from dome_detr_d2.config import load_config; load_config('custom/dome_n')")
    assert done.stdout + done.stderr == ""


@pytest.mark.parametrize(
    ("variables", "block_time"), [({}, "1"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "None"), ({"KMP_BLOCKTIME": "7"}, "7")]
)
def test_waiting_threads_soon_sleep_unless_the_user_says_otherwise(variables, block_time):
    program = "import dome_detr_d2, os; print(os.environ.get('KMP_BLOCKTIME'))"
    assert python(program, **variables).stdout.split() == [block_time]


def test_threads_sleep_and_keep_their_number_if_torch_ran_first():
    program = "import torch; torch.set_num_threads(3); torch.ones(10**6).sum(); import dome_detr_d2"
    block_time, threads = python(f"{program}; {BLOCK_TIME}; print(torch.get_num_threads())").stdout.split()
    if block_time == "None":
        pytest.skip("GNU's OpenMP cannot be told once it is loaded.")
    assert (block_time, threads) == ("1", "3")


def test_a_killed_rank_gets_one_message(scenes, tmp_path):
    settings = ["train.max_iter=900", "train.checkpointer.period=2"]
    command = train_command(scenes, tmp_path, *settings, flags=["--num-gpus=2"])
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while not (tmp_path / "last_checkpoint").exists():
        assert process.poll() is None
        time.sleep(0.02)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    ranks = [int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()]
    os.kill(ranks[1], signal.SIGKILL)
    said = process.communicate(timeout=120)[0]
    assert (process.returncode, "Traceback" in said) == (1, False)
    assert said.splitlines()[-1].startswith("error: Rank 1 was killed by SIGKILL")
