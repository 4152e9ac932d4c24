"""The kinds of policy file."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias


@dataclass(frozen=True)
class LoadOptions:
    """What a job says about a policy file.

    Attributes:
        outputs: What a bare network returns, in order.
        normalizer: To apply to the observations first.
    """

    outputs: Sequence[str] = ()
    device: str = "cpu"
    normalizer: Any = None


# From a file's path to an ordinary policy.
Load: TypeAlias = Callable[[str, LoadOptions], Any]


@dataclass(frozen=True)
class PolicyLoader:
    """One kind of policy file.

    Attributes:
        kind: What messages call such a file.
        function: `module:name` of its `Load` in this folder, which is imported only when it is needed.
        takes_outputs: Whether it is a bare network, whose outputs a job may name.
    """

    suffix: str
    kind: str
    function: str
    takes_outputs: bool = False

    @property
    def load(self) -> Load:
        function: Load = pkgutil.resolve_name(f"{__package__}.{self.function}")
        return function


LOADERS = (
    PolicyLoader(".zip", "a Stable-Baselines3 model", "sb3:load_sb3"),
    PolicyLoader(".onnx", "an ONNX model", "exported:load_onnx", takes_outputs=True),
    PolicyLoader(".pt2", "a torch.export program", "exported:load_torch_export", takes_outputs=True),
)


def loader_for(path: str | Path) -> PolicyLoader | None:
    return next((loader for loader in LOADERS if loader.suffix == Path(path).suffix.lower()), None)
