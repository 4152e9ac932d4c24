"""Networks exported to ONNX or by `torch.export`, as policies."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....storage.batch import Array
from ....storage.errors import InputError
from ....storage.extras import require
from ...batches.nested import map_arrays
from ...support.tensors import to_numpy, torch_device
from ..meanings import OutputNames
from .table import LoadOptions


@dataclass(frozen=True)
class Input:
    """One array that a network takes. An axis of any length is None in `shape`, which includes the batch axis."""

    name: str
    shape: tuple[int | None, ...]
    dtype: Any


@dataclass(frozen=True)
class Network:
    """`run` takes an array for each input, and gives one for each output.

    Attributes:
        outputs: Their names, which may mean nothing.
        rows: The fewest and the most rows that a call may have.
    """

    inputs: Sequence[Input]
    outputs: Sequence[str]
    rows: tuple[int, float]
    run: Callable[[list[Array]], Sequence[Array]]


def load_onnx(path: str, options: LoadOptions) -> "Exported":
    return Exported(read_onnx(path, options.device), options.outputs, options.normalizer)


def load_torch_export(path: str, options: LoadOptions) -> "Exported":
    return Exported(read_exported(path, options.device), options.outputs, options.normalizer)


def read_onnx(path: str, device: str) -> Network:
    runtime = require("onnxruntime", "onnx", "An ONNX policy")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask supplies the parallelism.
    options.log_severity_level = 4  # Failures arrive as exceptions.
    kind, _, number = device.partition(":")
    provider = f"{kind.upper()}ExecutionProvider"
    if provider not in runtime.get_available_providers():
        raise InputError(f"this onnxruntime cannot use the device {device!r}. For CUDA, install onnxruntime-gpu.")
    settings = {"device_id": number} if number else {}
    if kind == "cuda":
        settings["use_tf32"] = "0"  # By default its products keep 10 bits, and their rounding depends on the batch.
    session = runtime.InferenceSession(path, options, [(provider, settings)])
    if provider not in session.get_providers():
        raise InputError(
            f"onnxruntime could not start the device {device!r}, and would run on the CPU. Check that the device "
            "exists and that its libraries match this onnxruntime, or remove `device`."
        )
    session.disable_fallback()  # Or a call that fails would move it to the CPU.
    inputs = []
    for given in session.get_inputs():
        dtype = given.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) else None for size in given.shape)
        inputs.append(Input(given.name, shape, np.dtype("float32" if dtype == "float" else dtype)))
    names, fixed = [given.name for given in inputs], _batch_axis(inputs)
    outputs = [output.name for output in session.get_outputs()]
    return Network(
        inputs,
        outputs,
        (fixed or 1, fixed or math.inf),
        lambda arrays: session.run(None, dict(zip(names, arrays, strict=True))),
    )


def read_exported(path: str, device: str) -> Network:
    import torch
    from torch.export.passes import move_to_device_pass
    from torch.utils import _pytree as pytree

    target = torch_device(device)
    with open(path, "rb") as file:
        program = move_to_device_pass(torch.export.load(file), target)
    module, given = program.module(), program.graph_signature.user_inputs
    examples = [node.meta["val"] for node in program.graph.nodes if node.op == "placeholder" and node.name in given]
    inputs = [
        Input(name, tuple(size if isinstance(size, int) else None for size in example.shape), example.dtype)
        for name, example in zip(_leaf_names(program.call_spec.in_spec), examples, strict=True)
    ]
    if fixed := _batch_axis(inputs):
        rows: tuple[int, float] = fixed, fixed
    else:
        limits = program.range_constraints[examples[0].shape[0].node.expr]
        rows = max(int(limits.lower), 1), float(limits.upper)

    def run(arrays: list[Array]) -> list[Array]:
        tensors = [torch.from_numpy(values).to(target, each.dtype) for values, each in zip(arrays, inputs, strict=True)]
        args, kwargs = pytree.tree_unflatten(tensors, program.call_spec.in_spec)
        return [to_numpy(output) for output in pytree.tree_leaves(module(*args, **kwargs))]

    return Network(inputs, _leaf_names(program.call_spec.out_spec), rows, run)


def _leaf_names(structure: Any) -> list[str]:
    """The last dict key or field name above each leaf, or else its place."""
    from torch.utils import _pytree as pytree

    paths, _ = pytree.tree_flatten_with_path(pytree.tree_unflatten(range(structure.num_leaves), structure))
    return [str(getattr(path[-1], "key", getattr(path[-1], "name", place)) if path else place) for path, place in paths]


def _batch_axis(inputs: Sequence[Input]) -> int | None:
    if not inputs or not all(given.shape for given in inputs):
        raise InputError("its inputs need a batch axis. Export it with a batch of observations as the example.")
    return inputs[0].shape[0]


class Exported:
    """A network as a policy.

    Args:
        outputs: What the network's outputs mean, in order, in place of their own names.
        normalizer: Applied to the observations first.
    """

    def __init__(self, network: Network, outputs: Sequence[str], normalizer: Callable[[Any], Any] | None) -> None:
        self._network, self._normalizer, self._is_tried = network, normalizer, False
        self._outputs = OutputNames(outputs or network.outputs)
        self._outputs.require_count(len(network.outputs))
        if outputs or len(network.outputs) > 1:
            self._outputs.require_meaning()
        self.greedy, self.bare_logits = self._outputs.meaning == "q_values", self._outputs.meaning is None

    def __call__(self, obs: Any) -> Any:
        arrays = self._arrays(obs if self._normalizer is None else self._normalizer(obs))
        answer = self._run(arrays)
        if not self._is_tried:
            self._try(arrays, answer)
        return self._outputs.answer(answer)

    def _arrays(self, obs: Any) -> list[Array]:
        """An array for each input: a Dict's parts by name, and a Tuple's in order."""
        inputs = self._network.inputs
        arrays: list[Any]
        if isinstance(obs, Mapping):
            arrays = [obs.get(given.name) for given in inputs]
        else:
            arrays = list(obs) if isinstance(obs, tuple) else [obs]
        if len(arrays) != len(inputs) or not all(map(_fits, arrays, inputs)):
            wanted = ", ".join(f"{given.name}: {given.shape[1:]}" for given in inputs)
            found = map_arrays(lambda values: str(values.shape[1:]), obs)
            raise InputError(f"it was made for observations of shape {{{wanted}}}, but here they are {found}.")
        return [
            values.astype(given.dtype) if isinstance(given.dtype, np.dtype) else values
            for values, given in zip(arrays, inputs, strict=True)
        ]

    def _run(self, arrays: list[Array]) -> Sequence[Array]:
        """Run it in calls of a size that it takes, repeating rows to fill one."""
        (fewest, most), rows = self._network.rows, len(arrays[0])
        if fewest <= rows <= most:
            return self._once(arrays)
        size = int(min(max(rows, fewest), most))
        blocks = np.resize(np.arange(rows), (-(-rows // size), size))
        answers = [self._once([values[block] for values in arrays]) for block in blocks]
        return [np.concatenate(parts)[:rows] for parts in zip(*answers, strict=True)]

    def _once(self, arrays: list[Array]) -> list[Array]:
        return self._outputs.used(self._network.run(arrays))

    def _try(self, arrays: list[Array], answer: Sequence[Array]) -> None:
        """Refuse, on the first call, two kinds of network whose numbers would look right."""
        if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(answer, self._run(arrays), strict=True)):
            raise InputError(
                "it draws random numbers of its own, so its episodes would not repeat. "
                "Export it in evaluation mode, to return its distribution or its most likely action."
            )
        values = answer[0]
        is_bare = self.bare_logits and values.ndim == 2 and values.shape[1] > 1
        if is_bare and values.min() >= 0 and np.allclose(values.sum(axis=1), 1):
            raise InputError("its output looks like probabilities. Say `outputs: probs`, or logits, or actions.")
        self._is_tried = True


def _fits(values: Any, given: Input) -> bool:
    if not isinstance(values, np.ndarray) or values.ndim != len(given.shape):
        return False
    return all(size in (None, found) for size, found in zip(given.shape[1:], values.shape[1:], strict=True))
