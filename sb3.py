"""For Stable-Baselines3's training loop. It needs the `sb3` extra."""

from rollbook.pipeline.api.sb3_callback import EvalCallback

__all__ = ["EvalCallback"]
