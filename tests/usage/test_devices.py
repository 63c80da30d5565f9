"""Choosing a device where CUDA is half there, and the switches that training borrows."""

import threading

import pytest
import torch

import ktfast
from ktfast.errors import KtfastError
from ktfast.inference import devices
from ktfast.ops import precision

GPU = torch.device("meta")  # any device but the CPU takes the same branches


@pytest.fixture
def machine(monkeypatch):
    """Makes PyTorch report that many GPUs. Where there are none in truth, each fails on use."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine with no GPU")
    devices._tell_once.cache_clear()
    choose = devices.choose

    def set_up(count, is_available=True, working=()):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
        monkeypatch.setattr(
            devices,
            "choose",
            lambda name=None: torch.device(name) if name in working else choose(name),
        )

    return set_up


def test_no_gpu_is_no_news(machine, capsys):
    machine(0, is_available=False)
    assert [devices.choose(), *devices.every_gpu()] == [devices.CPU] * 2
    assert not capsys.readouterr().err


def test_a_driver_too_old_for_pytorch(machine, cli, answers, capsys):
    machine(1, is_available=False)
    out, err = cli("info")
    assert "runs on:      cpu" in out and err.count("\n") == 1 and "update the driver" in err
    assert ktfast.cross_validate(answers, "dkvmn", fold=1, epochs=1, progress=False)["auc"] > 0.4
    assert not capsys.readouterr().err  # it has been said


def test_a_gpu_that_cannot_run_the_kernels(machine, capsys):
    machine(1)
    assert devices.choose() == devices.choose() == devices.CPU
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("ktfast: using the CPU; cannot use device 'cuda': ")
    with pytest.raises(KtfastError, match="cannot use device 'cuda'"):
        devices.choose("cuda")


def test_folds_go_to_the_gpus_that_work(machine, capsys):
    machine(2, working=["cuda:1"])
    assert devices.every_gpu() == [torch.device("cuda:1")]
    assert "using the other GPUs; cannot use device 'cuda:0'" in capsys.readouterr().err


def test_one_of_several_processes_does_not_fall_back_alone(machine, monkeypatch):
    machine(1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(KtfastError, match="cannot use device"):
        devices.choose()


def test_tf32_is_off_until_the_last_thread_is_done():
    switches = precision._without_tf32

    def states():
        return [getattr(owner, switches.name) for owner in switches.owners]

    usual, entered, leave = states(), threading.Event(), threading.Event()
    assert usual != [switches.off] * 2  # cuDNN's is on by default

    def predict():
        with precision.float32(GPU):
            entered.set()
            leave.wait()

    other = threading.Thread(target=predict)
    with precision.float32(GPU):
        other.start()
        entered.wait()
    meanwhile = states()
    leave.set()
    other.join()
    assert meanwhile == [switches.off] * 2 and states() == usual


def test_a_fixed_order_is_only_borrowed():
    with devices.repeatable(GPU):
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.utils.deterministic.fill_uninitialized_memory
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.utils.deterministic.fill_uninitialized_memory
