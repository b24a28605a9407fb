"""Statistics of the steps since the last line of the log. A step only adds to a list."""

from dataclasses import dataclass, field

import numpy as np
import torch

from imgflow.runtime.ranks import Ranks
from imgflow.training.learner import Outcome

BINS = 10


@dataclass
class Totals:
    """Saved in a checkpoint, so that a resumed run logs what an unbroken one does."""

    steps: int = 0
    seconds: float = 0.0
    norms: list[float] = field(default_factory=list)  # of the steps that were not skipped
    loss_sums: list[float] = field(default_factory=lambda: [0.0] * BINS)
    loss_counts: list[float] = field(default_factory=lambda: [0.0] * BINS)
    term_sums: dict[str, float] = field(default_factory=dict)
    skipped: int = 0  # over the whole run
    skipped_in_a_row: int = 0


class Monitor:
    def __init__(self, ranks: Ranks, batch_size: int, clip: float, totals: Totals) -> None:
        self.ranks, self.batch_size, self.clip, self.totals = ranks, batch_size, clip, totals
        self.pending: list[Outcome] = []

    def collect(self) -> None:
        """Reads the pending steps back from the device. Every process calls it."""
        if not self.pending:
            return
        names, rows = list(self.pending[0].terms), ((*step[:3], *step.terms.values()) for step in self.pending)
        losses, t, norms, *terms = (torch.stack(part).cpu().double().numpy() for part in zip(*rows, strict=True))
        self.pending.clear()
        totals, finite = self.totals, np.isfinite(norms)
        totals.steps += len(norms)
        totals.norms += norms[finite].tolist()
        totals.skipped += int((~finite).sum())
        for ok in finite:
            totals.skipped_in_a_row = 0 if ok else totals.skipped_in_a_row + 1
        bins = (t[finite].ravel() * BINS).astype(int).clip(0, BINS - 1)
        mine = np.stack([np.bincount(bins, losses[finite].ravel(), BINS), np.bincount(bins, None, BINS)])
        sums = sum(self.ranks.gather(mine), np.array([totals.loss_sums, totals.loss_counts]))
        totals.loss_sums, totals.loss_counts = sums.tolist()
        for name, term in zip(names, terms, strict=True):
            totals.term_sums[name] = sum(self.ranks.gather(float(term[finite].sum())), totals.term_sums.get(name, 0.0))

    def tags(self) -> dict[str, float]:
        """Complete on the main process only."""
        totals = self.totals
        tags = {
            "train/samples_per_s": totals.steps * self.batch_size / max(totals.seconds, 1e-9),
            "train/skipped": totals.skipped,
        }
        if not totals.norms or not any(totals.loss_counts):
            return tags | {"train/loss": np.nan, "train/grad_norm": np.nan}
        norms = np.array(totals.norms)
        tags |= {
            "train/loss": sum(totals.loss_sums) / sum(totals.loss_counts),
            "train/grad_norm": float(norms.mean()),
            "train/grad_norm_std": float(norms.std()),
            "train/grad_norm_cv": float(norms.std() / (norms.mean() or 1)),
            "train/clipped": float((norms > (self.clip or np.inf)).mean()),
        }
        tags |= {f"loss_terms/{name}": total / sum(totals.loss_counts) for name, total in totals.term_sums.items()}
        for i, (total, count) in enumerate(zip(totals.loss_sums, totals.loss_counts, strict=True)):
            if count:
                tags[f"loss_by_t/{i / BINS:.1f}-{(i + 1) / BINS:.1f}"] = total / count
        return tags

    def restart(self) -> None:
        self.totals = Totals(skipped=self.totals.skipped, skipped_in_a_row=self.totals.skipped_in_a_row)
