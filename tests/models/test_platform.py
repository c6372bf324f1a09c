import pytest

from antiphon.errors import StartupError
from antiphon.kernels import cpu
from antiphon.models.platform import choose_platform, usable_cores


def test_without_the_c_kernels_the_reference_runs_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(cpu, "available", list)
    assert choose_platform("cpu").describe() == {
        "device": "cpu",
        "kernels": "torch",
        "quantization": "none",
    }
    assert "C compiler" in caplog.text


def test_a_device_that_is_not_there_is_refused_with_those_that_are():
    with pytest.raises(StartupError, match="choose from auto, cpu"):
        choose_platform("cuda:99")


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "150000 100000\n"},
        {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"},
    ],
)
def test_threads_keep_within_a_cgroup_quota(tmp_path, files):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == 1
