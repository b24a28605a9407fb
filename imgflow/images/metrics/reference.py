"""What samples are compared with: the features of real pictures, or only their mean and covariance."""

import zipfile
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from imgflow.errors import UserError, first_line
from imgflow.images.data.dataset import ImageSet, subset
from imgflow.images.metrics.features import Extractor, gather_features, stored_batches
from imgflow.runtime.cache import cached, is_cached
from imgflow.runtime.files import fingerprint, new_file
from imgflow.runtime.ranks import Ranks

MIN_REFERENCE, REFERENCE_MULTIPLE = 2048, 5


class Pictures:
    """Some rows of a data set, whose features are cached under `key`. Every process makes one."""

    def __init__(self, extractor: Extractor, pixels: np.ndarray, rows: np.ndarray, content: str, ranks: Ranks) -> None:
        self.key = fingerprint(extractor.identity, content, len(rows))
        if not ranks.on_main(lambda: is_cached("features", self.key)):
            mine = ranks.share(len(rows))
            batches = stored_batches(pixels, rows[mine.start : mine.stop])
            found = gather_features(extractor, batches, len(mine), "reference", ranks)
        if ranks.main:  # read now, as the cache may be purged during a long run
            folder = cached("features", self.key, lambda partial: np.save(partial / "features.npy", np.asarray(found)))
            self.features = torch.from_numpy(np.load(folder / "features.npy"))

    @classmethod
    def of_training(cls, extractor: Extractor, images: ImageSet, n: int, ranks: Ranks) -> "Pictures":
        # A published FID is against the whole set. The other distances have no such custom to pay for.
        limit = None if extractor.name == "inception" else max(MIN_REFERENCE, REFERENCE_MULTIPLE * n)
        return cls(extractor, images.pixels, subset(images.audit.train, limit), images.audit.content, ranks)

    @classmethod
    def of_rows(cls, extractor: Extractor, images: ImageSet, rows: np.ndarray, ranks: Ranks) -> "Pictures":
        return cls(extractor, images.pixels, rows, images.digest(rows), ranks)

    @cached_property
    def statistics(self) -> dict[str, np.ndarray]:
        from torch_fidelity.metric_fid import fid_features_to_statistics

        return dict(fid_features_to_statistics(self.features))


class Statistics:
    """An npz of `mu` and `sigma`."""

    def __init__(self, path: Path, extractor: Extractor, shape: tuple[int, ...]) -> None:
        try:
            with np.load(path) as file:
                mu, sigma = file["mu"].astype(np.float32), file["sigma"].astype(np.float64)
                identity, self.key = str(file.get("features", "")), str(file.get("key", ""))
        except (ValueError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged ({first_line(error)}). Save or download it again.") from error
        width = extractor(torch.zeros(1, *shape, dtype=torch.uint8)).shape[1]
        if mu.shape != (width,) or sigma.shape != (width, width) or identity not in ("", extractor.identity):
            raise UserError(
                f"{path} was made with other features or weights than these of {extractor.name}, which have {width} "
                "dimensions. Set features= and weights= as they were for it."
            )
        if not (np.isfinite(mu).all() and np.isfinite(sigma).all()):
            raise UserError(f"{path} holds numbers that are not finite. Save or download it again.")
        self.key = self.key or fingerprint(extractor.identity, mu.tolist(), sigma.diagonal().tolist())
        self.statistics = {"mu": mu, "sigma": sigma}


def save_statistics(reference: Pictures | Statistics, extractor: Extractor, path: Path) -> None:
    """As other tools save them, and with what imgflow needs to check the features and keep the protocol."""
    with new_file(path) as partial, partial.open("wb") as file:
        mu, sigma = reference.statistics["mu"], reference.statistics["sigma"]
        np.savez(file, mu=mu, sigma=sigma, features=extractor.identity, key=reference.key)


def holds_statistics(name: str) -> bool:
    path = Path(name).expanduser()
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return {"mu.npy", "sigma.npy"} <= set(archive.namelist())
