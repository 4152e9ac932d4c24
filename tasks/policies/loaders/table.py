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
        predicts: Take a classifier's `predict`, and not its probabilities.
        frame_stack: How many observations to join, as VecFrameStack does; None to tell from the spaces.
    """

    outputs: Sequence[str] = ()
    device: str = "cpu"
    normalizer: Any = None
    predicts: bool = False
    frame_stack: int | None = None


# From a file's path to an ordinary policy.
Load: TypeAlias = Callable[[str, LoadOptions], Any]


@dataclass(frozen=True)
class PolicyLoader:
    """One kind of policy file.

    Attributes:
        suffix: Of its name. It is empty for a folder.
        kind: What messages call such a file.
        function: `module:name` of its `Load` in this folder, which is imported only when it is needed.
        takes_outputs: Whether it is a bare network, whose outputs a job may name.
        takes_normalize: Whether a job may name VecNormalize statistics for it.
        revision: Raised when the same file comes to act differently, so that what was stored is not reused.
    """

    suffix: str
    kind: str
    function: str
    takes_outputs: bool = False
    takes_normalize: bool = True
    revision: int = 0

    @property
    def load(self) -> Load:
        function: Load = pkgutil.resolve_name(f"{__package__}.{self.function}")
        return function


CLASSIFIER = PolicyLoader(".joblib", "a classifier", "classifier:load_classifier", takes_normalize=False, revision=1)
LEROBOT = PolicyLoader("", "a LeRobot policy", "lerobot:load_lerobot", takes_normalize=False)
LOADERS = (
    PolicyLoader(".zip", "a Stable-Baselines3 model", "sb3:load_sb3"),
    PolicyLoader(".onnx", "an ONNX model", "exported:load_onnx", takes_outputs=True),
    PolicyLoader(".pt2", "a torch.export program", "exported:load_torch_export", takes_outputs=True),
    CLASSIFIER,
    LEROBOT,
)


def loader_for(path: str | Path) -> PolicyLoader | None:
    """For a path that exists."""
    if Path(path).is_dir():
        return LEROBOT if Path(path, "config.json").is_file() else None
    return next((loader for loader in LOADERS if loader.suffix and loader.suffix == Path(path).suffix.lower()), None)
