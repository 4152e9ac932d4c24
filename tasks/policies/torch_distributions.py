"""Reads a `torch.distributions` object's parameters, so that Rollbook can do the sampling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch.distributions as td

from ...storage.batch import Array, Floats
from ...storage.errors import InputError
from ..support.tensors import to_numpy
from .continuous import Beta, Correlated, Squashed
from .distributions import Categorical, Gaussian, Leaf

_SUPPORTED = (
    "Categorical, OneHotCategorical, Bernoulli, Normal, MultivariateNormal, Beta, Uniform, Independent of those, "
    "and TransformedDistribution with affine transforms and, of a Normal, one tanh or sigmoid"
)


@dataclass(frozen=True)
class Continuous:
    """A distribution over arrays of `shape`, made by `build(reshape, precision)` once that shape is checked."""

    shape: tuple[int, ...]
    build: Callable[[Callable[[Any], Floats], float], Leaf]


def read(distribution: Any) -> Categorical | Gaussian | Continuous:
    transforms: list[Any] = []
    while isinstance(distribution, td.Independent | td.TransformedDistribution):
        transforms[:0] = _simple(getattr(distribution, "transforms", ()))
        distribution = distribution.base_dist
    if isinstance(distribution, td.Normal | td.Beta | td.Uniform):
        return _independent(distribution, transforms)
    if transforms:
        raise _unsupported(f"transformed {type(distribution).__name__}")
    if isinstance(distribution, td.Categorical | td.OneHotCategorical):
        # Given probabilities, torch derives logits in which 0 has become a small chance.
        if "probs" in vars(getattr(distribution, "_categorical", distribution)):
            return Categorical(probs=distribution.probs)
        return Categorical(logits=distribution.logits)
    if isinstance(distribution, td.Bernoulli):
        if "probs" in vars(distribution):
            return Categorical(probs=np.stack([1 - (chance := _floats(distribution.probs)), chance], axis=-1))
        return Categorical(logits=np.stack([np.zeros_like(odds := _floats(distribution.logits)), odds], axis=-1))
    if isinstance(distribution, td.MultivariateNormal | td.LowRankMultivariateNormal) and distribution.loc.ndim == 2:
        mean, root = _floats(distribution.loc), _floats(distribution.scale_tril)
        return Continuous(mean.shape, lambda shaped, _: Correlated(shaped(mean), root))
    raise _unsupported(type(distribution).__name__)


def _unsupported(name: str) -> InputError:
    return InputError(f"it returned a {name} distribution, which Rollbook cannot sample from. It takes {_SUPPORTED}.")


def _floats(value: Any) -> Floats:
    values = to_numpy(value).astype(np.float64)
    if not np.isfinite(values).all():
        raise InputError("its distribution has a parameter that is NaN or infinite.")
    return values


def _simple(transforms: Any) -> list[Any]:
    """The transforms in order, with compositions opened."""
    result = []
    for transform in transforms:
        if isinstance(transform, td.IndependentTransform):
            result += _simple([transform.base_transform])
        else:
            result += _simple(transform.parts) if isinstance(transform, td.ComposeTransform) else [transform]
    return result


def _independent(base: Any, transforms: list[Any]) -> Gaussian | Continuous:
    """Keeps the result as `shift + scale * x`, where x is standard normal or lies in [0, 1]."""
    family: Any = None
    shift: Array
    scale: Array
    if isinstance(base, td.Normal):
        shift, scale, parameters = _floats(base.loc), _floats(base.scale), []
    elif isinstance(base, td.Beta):
        family, shift, scale = Beta, np.zeros(()), np.ones(())
        parameters = [_floats(base.concentration1), _floats(base.concentration0)]
    else:
        family, shift, scale = Beta, _floats(base.low), _floats(base.high) - _floats(base.low)
        parameters = [np.ones(()), np.ones(())]
    if (scale <= 0).any() or any((parameter <= 0).any() for parameter in parameters):
        raise InputError("its distribution needs a scale and concentrations above 0.")
    for transform in transforms:
        if isinstance(transform, td.AffineTransform) and _floats(transform.scale).all():
            shift, scale = _floats(transform.loc) + _floats(transform.scale) * shift, _floats(transform.scale) * scale
        elif isinstance(transform, td.TanhTransform | td.SigmoidTransform) and family is None:
            gain = 2.0 if isinstance(transform, td.TanhTransform) else 1.0  # tanh(x) = 2 sigmoid(2x) - 1
            family, parameters = Squashed, [gain * shift, gain * abs(scale)]
            shift, scale = np.array(1 - gain), np.array(gain)
        else:
            raise _unsupported(f"{type(base).__name__} with {type(transform).__name__}")
    shift, scale, *parameters = np.broadcast_arrays(shift, scale, *parameters)
    if family is None:
        return Gaussian(shift, abs(scale))
    first, second = parameters
    mirrored = (second, first) if family is Beta else (-first, second)
    first, second = np.where(scale < 0, mirrored, parameters)
    low, high = np.minimum(shift, shift + scale), np.maximum(shift, shift + scale)
    return Continuous(
        low.shape, lambda shaped, eps: family(shaped(low), shaped(high), eps, shaped(first), shaped(second))
    )
