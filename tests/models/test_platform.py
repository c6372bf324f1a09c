import pytest
import torch

from antiphon.errors import StartupError
from antiphon.kernels import cpu
from antiphon.models.decoder import CacheShape
from antiphon.models.device.platform import _passes_check, choose_platform


@pytest.fixture(autouse=True)
def nothing_announced():
    cpu.warn_once.cache_clear()
    yield
    _passes_check.cache_clear()


def test_without_the_c_kernels_the_reference_runs_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(cpu, "available", list)
    assert choose_platform("cpu").describe() == {
        "device": "cpu",
        "kernels": "torch",
        "quantization": "none",
    }
    assert "C compiler" in caplog.text


def test_the_fastest_kernels_run_without_a_word(caplog):
    assert choose_platform("cpu").kernels.name == cpu.supported()[0]
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "stand_in", "cause"),
    [
        ("available", lambda: ["portable"], "kernels failed to build"),
        ("supported", lambda: ["portable"], "lacks AVX2"),
    ],
)
def test_a_machine_that_falls_to_slower_kernels_says_so(monkeypatch, caplog, name, stand_in, cause):
    monkeypatch.setattr(cpu, name, stand_in)
    for _ in ("speech", "chat"):
        choose_platform("cpu")
    assert caplog.text.count(cause) == 1


def spoil(monkeypatch, names, bits, is_affected, error):
    """Makes these instruction sets add `error` to the last result of some matmuls."""
    linear = cpu.CpuKernels.linear

    def spoiled(self, x, weight):
        y = linear(self, x, weight)
        if self.name in names and weight.bits == bits and is_affected(len(x)):
            y[-1, -1] += error
        return y

    monkeypatch.setattr(cpu.CpuKernels, "linear", spoiled)
    _passes_check.cache_clear()


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("is_affected", [lambda rows: rows < 6, lambda rows: rows > 32])
def test_a_wrong_matmul_gives_way_to_the_next_kernels(monkeypatch, caplog, bits, is_affected):
    fastest, second, *_ = *cpu.available(), "torch"
    spoil(monkeypatch, [fastest], bits, is_affected, 0.1)
    assert [choose_platform("cpu").kernels.name for _ in ("speech", "chat")] == [second] * 2
    [record] = caplog.records
    assert f"The {fastest} kernels are wrong" in record.message and f"int{bits}" in record.message


def test_the_reference_runs_if_all_kernels_are_wrong(monkeypatch):
    spoil(monkeypatch, cpu.available(), 8, bool, torch.nan)
    platform = choose_platform("cpu")
    assert (platform.kernels.name, platform.bits) == ("torch", 0)


def test_settings_that_fall_to_slower_kernels_say_so(monkeypatch, caplog):
    choose_platform("cpu", "bfloat16")
    assert "no kernels for torch.bfloat16" in caplog.text

    platform = choose_platform("cpu", cache_dtype="float16")
    [pages] = CacheShape(1, 1, 16).allocate(platform, 1, 16)
    platform.kernels.store(torch.zeros(1, 48), pages, torch.zeros(1, dtype=torch.int32))
    assert "cached as torch.float16" in caplog.text

    monkeypatch.setenv("ANTIPHON_KERNELS", "torch")
    choose_platform("cpu")
    assert "ANTIPHON_KERNELS chooses torch" in caplog.text


def test_a_device_that_is_not_there_is_refused_with_those_that_are():
    with pytest.raises(StartupError, match="choose from auto, cpu"):
        choose_platform("cuda:99")
