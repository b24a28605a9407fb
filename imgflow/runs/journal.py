"""`metrics.jsonl` and TensorBoard, written together: one line a step."""

from contextlib import suppress
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imgflow.runtime.files import to_json, write_text

LOG = "metrics.jsonl"


def read_log(run: Path) -> list[dict[str, Any]]:
    """A line that a kill cut short, or that something else wrote, doesn't count."""
    lines = []
    for text in (run / LOG).read_bytes().split(b"\n")[:-1] if (run / LOG).is_file() else []:
        with suppress(ValueError, TypeError, KeyError):
            line = json.loads(text.strip(b"\0"))
            if isinstance(line["step"], int) and isinstance(line["elapsed"], int | float):
                lines.append(line)
    return lines


class Journal:
    """Opens at `step`, forgetting what was logged after it."""

    def __init__(self, run: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        kept = [line for line in read_log(run) if line["step"] <= step and not line.get("paused")]
        write_text(run / LOG, "".join(to_json(line) + "\n" for line in kept))
        self.path, self.last_step = run / LOG, kept[-1]["step"] if kept else 0
        self.board = SummaryWriter(run / "tensorboard", purge_step=self.last_step + 1)

    def write(self, step: int, elapsed: float, tags: dict[str, Any], samples: Path | None = None) -> None:
        for tag, value in tags.items():
            if "/" in tag and isinstance(value, int | float):
                self.board.add_scalar(tag, value, step)
        if samples and samples.suffix == ".png":
            with Image.open(samples) as picture:
                self.board.add_image("samples", np.array(picture.convert("RGB")), step, dataformats="HWC")
        elif samples:
            # Indented, TensorBoard's Markdown shows the sentences as they are.
            lines = samples.read_text(encoding="utf-8").splitlines()
            self.board.add_text("samples", "".join(f"    {line}\n" for line in lines), step)
        self.board.flush()
        rounded = {tag: float(f"{value:.7g}") if isinstance(value, float) else value for tag, value in tags.items()}
        with self.path.open("a", encoding="utf-8") as log:
            log.write(to_json({"step": step, "elapsed": round(elapsed, 3), **rounded}) + "\n")
            log.flush()
            os.fsync(log.fileno())
        self.last_step = step

    def close(self) -> None:
        self.board.close()
