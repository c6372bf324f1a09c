import platform
import subprocess
import sys

import pytest

# In a process of its own, so that the thread's heap is new.
FREE_ON_A_THREAD = """
import threading, psutil, torch
from antiphon.models.device.allocator import keep_freed_memory, trim

def work():
    torch.ones(2**20)
    for _ in range(2):
        trim()
        before = psutil.Process().memory_info().rss
        torch.ones(24 * 2**20, dtype=torch.int8)
        print((psutil.Process().memory_info().rss - before) / 2**20)
        trim()
        print((psutil.Process().memory_info().rss - before) / 2**20)

keep_freed_memory()
threading.Thread(target=work).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_what_a_thread_frees_is_kept_until_a_trim():
    command = [sys.executable, "-c", FREE_ON_A_THREAD]
    held = [float(megabytes) for megabytes in subprocess.check_output(command).split()]
    assert held == pytest.approx([24, 0, 24, 0], abs=5)
