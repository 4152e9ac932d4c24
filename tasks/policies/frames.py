"""Observations as a pandas DataFrame, for a policy that sets `dataframe = True`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...storage.spaces import Space, flatten, leaves


def wants_frame(policy: Any) -> bool:
    return getattr(policy, "dataframe", False) is True


def as_frame(obs: Any, space: Space, labels: Mapping[str, tuple[str, ...]]) -> Any:
    """One column a feature, under the name that the log gave it, with text as text."""
    import pandas as pd

    columns = {}
    for (name, values), leaf in zip(flatten(space, "obs", obs), leaves(space, "obs").values(), strict=True):
        short = name.removeprefix("obs.")
        values = np.array(labels[name], dtype=object)[values] if name in labels else values
        if values.ndim == 1:
            columns[leaf.get("names", [short])[0]] = values
        else:
            flat = values.reshape(len(values), -1).T
            columns |= dict(zip(leaf.get("names") or [f"{short}_{k}" for k in range(len(flat))], flat, strict=True))
    return pd.DataFrame(columns)
