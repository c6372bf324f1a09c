import psutil
import pytest

from antiphon.models.device.machine import usable_cores, usable_memory


def cgroups(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "150000 100000\n"},
        {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"},
    ],
)
def test_threads_keep_within_a_cgroup_quota(tmp_path, files):
    assert usable_cores(cgroups(tmp_path, files)) == 1


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_memory_is_the_machine_s_unless_a_cgroup_allows_less(tmp_path, file):
    assert usable_memory(cgroups(tmp_path, {file: "1073741824\n"})) == 2**30
    for unlimited in ("max\n", "9223372036854771712\n"):
        assert usable_memory(cgroups(tmp_path, {file: unlimited})) == psutil.virtual_memory().total
