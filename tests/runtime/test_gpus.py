"""The advice and the memory settings for a card, as a stand-in for nvidia-smi describes it."""

import tomllib
from pathlib import Path

import pytest

import fluidjax
from fluidjax import demo
from fluidjax.runtime import gpus, places

GROW, FRACTION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}, "XLA_PYTHON_CLIENT_MEM_FRACTION"


@pytest.fixture
def card(tmp_path, monkeypatch):
    def install(driver="580.65.06", capability="7.0"):
        answers = f"*driver*) echo {driver};; *compute*) echo {capability};; *) echo 16384;;"
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {answers} esac\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


@pytest.mark.parametrize(
    ("driver", "capability", "extra"),
    [("580.65.06", "7.0", "cuda12"), ("535.1.2", "9.0", "cuda12"), ("580.65.06", "7.5", "cuda13")],
)
def test_the_error_names_the_extra_for_the_card(card, monkeypatch, driver, capability, extra):
    card(driver, capability)
    monkeypatch.setattr(places, "gpus", list)
    with pytest.raises(fluidjax.FluidError, match=rf"Install fluidjax\[{extra}\]"):
        fluidjax.load(demo.MODEL, device="gpu")


def test_without_a_driver_both_extras_are_named(card):
    assert "[cuda12]" in gpus.installation_advice() and "[cuda13]" in gpus.installation_advice()


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ({}, {}),
        ({"FLAGS_fraction_of_gpu_memory_to_use": "0.1"}, GROW | {FRACTION: "1"}),
        ({"FLAGS_allocator_strategy": "auto_growth"}, GROW | {FRACTION: "1"}),
        ({"FLAGS_gpu_memory_limit_mb": "4096"}, GROW | {FRACTION: "0.250000"}),
        ({"FLAGS_gpu_memory_limit_mb": "4096", "XLA_CLIENT_MEM_FRACTION": ".5"}, GROW),
        ({"FLAGS_initial_gpu_memory_in_mb": "9", "XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, {}),
    ],
)
def test_fluids_memory_flags_become_jaxs(card, given, added):
    card()
    gpus.follow_memory_flags(environment := dict(given))
    assert environment == given | added


def test_the_extra_for_cuda_12_keeps_a_cudnn_that_has_the_old_cards():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    jax, cudnn = project["optional-dependencies"]["cuda12"]
    assert jax == "jax[cuda12]" and cudnn.startswith("nvidia-cudnn-cu12") and "<9.11" in cudnn
