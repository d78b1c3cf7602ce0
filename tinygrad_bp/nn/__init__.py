"""Modules, layers and losses, with PyTorch's names."""

from functools import partial as _partial

from tinygrad_bp.engine.dispatch.habits import missing as _missing
from tinygrad_bp.nn.activations import (
    GELU,
    Identity,
    LeakyReLU,
    ReLU,
    Sigmoid,
    Softmax,
    Softplus,
    Tanh,
)
from tinygrad_bp.nn.convolution import Conv2d, MaxPool2d
from tinygrad_bp.nn.layers import Dropout, Embedding, Flatten, Linear
from tinygrad_bp.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    half_sse_loss,
    huber_loss,
    l1_loss,
    mse_loss,
)
from tinygrad_bp.nn.module import Module, Parameter, Sequential
from tinygrad_bp.nn.network import BPNetwork
from tinygrad_bp.nn.normalization import BatchNorm1d, LayerNorm

__all__ = [
    "GELU", "BPNetwork", "BatchNorm1d", "Conv2d", "Dropout", "Embedding", "Flatten", "Identity",
    "LayerNorm", "LeakyReLU", "Linear", "MaxPool2d", "Module", "Parameter", "ReLU", "Sequential",
    "Sigmoid", "Softmax", "Softplus", "Tanh", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "cross_entropy", "half_sse_loss", "huber_loss", "l1_loss",
    "mse_loss",
]  # fmt: skip

__getattr__ = _partial(_missing, "nn")
