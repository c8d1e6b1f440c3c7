import pytest

from jaxrl.networks import cpu_conv, cpu_matmul, kernels


@pytest.fixture
def no_size_thresholds(monkeypatch):
    """Makes small layers use the implementations that are otherwise reserved for large ones."""
    monkeypatch.setattr(kernels, "MIN_BFLOAT16_WEIGHTS", 0)
    monkeypatch.setattr(cpu_conv, "MIN_XLA_CONV_WEIGHTS", 0)
    monkeypatch.setattr(cpu_matmul, "MIN_LEFT_OPERAND_WEIGHTS", 0)
