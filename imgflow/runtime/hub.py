"""Files from the Hugging Face Hub."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from imgflow.errors import UserError, first_line
from imgflow.runtime.console import Bar

CURE = "Check the name and the network, or give a local path."


def is_hub_id(name: str) -> bool:
    """`owner/name`, unless `owner` is a folder here, in which case it is a mistyped path."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not Path(name).parent.exists()


def download(repo: str, patterns: Sequence[str]) -> Path:
    """The folder of the repository's matching files. Once they are cached, no network is needed."""
    from huggingface_hub import snapshot_download

    with fetching(repo):
        return Path(snapshot_download(repo, allow_patterns=list(patterns), tqdm_class=Bar))


@contextmanager
def fetching(name: str, cure: str = CURE) -> Iterator[None]:
    """The Hub's clients fail in many ways, which are all the same to the user."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"{name} could not be loaded from disk or Hugging Face ({first_line(error)})."
        raise UserError(f"{cause} {_login_cure(error, cure)}") from error


def _login_cure(error: Exception, cure: str) -> str:
    """transformers wraps the Hub's error in one of its own."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    errors = error, error.__cause__
    if any(isinstance(found, GatedRepoError) for found in errors):
        return "It is gated. Accept its terms on its Hugging Face page, and log in with: hf auth login"
    if any(isinstance(found, RepositoryNotFoundError) for found in errors):
        return f"{cure} If it is private, log in with: hf auth login"
    return cure


@contextmanager
def loading_transformer(name: str, cure: str = CURE) -> Iterator[None]:
    """`fetching`, without the bar and the report that transformers prints for every model."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if bars:
        logging.disable_progress_bar()
    try:
        with fetching(name, cure):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
