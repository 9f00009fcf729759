"""Download from the Hugging Face Hub. Its client is slow to import and seldom needed, so it is imported lazily."""

import re
from pathlib import Path

from ..errors import DownloadError

REPOSITORY_NAME_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
MAX_ETAG_TIMEOUT_SECONDS = 999_999


def is_hub_repository_name(name: str) -> bool:
    """Return whether `name` is "owner/repository" rather than a mistyped path, which must not be sent to the Hub."""
    looks_like_path = name.endswith(".safetensors") or Path(name).parent.exists()
    return bool(REPOSITORY_NAME_PATTERN.fullmatch(name)) and not looks_like_path


def limit_hub_timeout() -> None:
    """Clamp the Hub client's metadata timeout. Call this before any request to the Hub.

    Some mirrors set HF_HUB_ETAG_TIMEOUT to years, which overflows in the HTTP client. That variable overrides the
    `etag_timeout` argument, so the client's parsed copy of it is changed instead.
    """
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_ETAG_TIMEOUT_SECONDS)


def find_cached_hub_file(repository: str, file_name: str, revision: str | None = None) -> Path | None:
    """Return the path of an earlier download, or None. This makes no network request."""
    from huggingface_hub import try_to_load_from_cache

    cached_path = try_to_load_from_cache(repository, file_name, revision=revision)
    return Path(cached_path) if isinstance(cached_path, str) else None


def download_hub_file(repository: str, file_name: str, revision: str | None = None) -> Path:
    """Download a file into the Hub cache and return its path. `revision` defaults to the main branch."""
    from huggingface_hub import hf_hub_download

    limit_hub_timeout()
    try:
        return Path(hf_hub_download(repository, file_name, revision=revision))
    except Exception as error:  # the errors of the Hub client and of its HTTP client have no common base class
        raise DownloadError(
            f"cannot download {file_name} of {repository} from Hugging Face ({type(error).__name__})"
        ) from error
