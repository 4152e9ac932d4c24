"""An environment's frames as a GIF or MP4, streamed to FFmpeg so that memory stays flat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...storage.errors import InputError
from ...storage.extras import require
from ...storage.outputs import replacing
from ...tasks.environments.simulator import Simulator

_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_FORMATS: dict[str, dict[str, Any]] = {
    ".gif": {"codec": "gif", "pix_fmt_out": "pal8", "macro_block_size": 1, "output_params": ["-vf", _PALETTE]},
    ".mp4": {"codec": "libx264", "macro_block_size": 2},
}


def check_video_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"{path}: a video's name must end in {' or '.join(_FORMATS)}.")
    require("imageio_ffmpeg", "video", "Writing a video")


@contextmanager
def recording(simulator: Simulator, path: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that adds the environment's current frame."""
    ffmpeg, writer = require("imageio_ffmpeg", "video", "Writing a video"), None
    options = _FORMATS[path.suffix.lower()] | {"fps": getattr(simulator.env, "metadata", {}).get("render_fps") or 30}

    def add_frame() -> None:
        nonlocal writer
        frame = np.asarray(simulator.frame())
        if frame.ndim != 3 or frame.shape[2] != 3:
            raise InputError("the environment draws no RGB frames. A video needs its render_mode to be rgb_array.")
        if writer is None:
            writer = ffmpeg.write_frames(str(draft), frame.shape[1::-1], ffmpeg_log_level="error", **options)
            writer.send(None)
        writer.send(np.ascontiguousarray(frame, dtype=np.uint8))

    with replacing(path) as draft:
        try:
            yield add_frame
        finally:
            if writer is not None:
                writer.close()
