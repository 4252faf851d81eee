"""Getting files from the network without hanging when there is none."""

import threading
from functools import cache
from http.client import HTTPException
from pathlib import Path
from ssl import SSLCertVerificationError
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError

from cloakbench.errors import InputError

PATIENCE_SECONDS = 4

# Otherwise a download tells the hub about the libraries and tools in use.
constants.HF_HUB_DISABLE_TELEMETRY = True


class Gated(InputError):
    """The hub has the repository, but not for this user."""


@cache
def reachable(url: str) -> bool:
    """Whether the server answers at all. The libraries that download would retry a dead network for minutes."""
    if constants.HF_HUB_OFFLINE:
        return False
    answered = threading.Event()

    def ask() -> None:
        try:
            urlopen(Request(url, method="HEAD"), timeout=PATIENCE_SECONDS).close()
        except (OSError, HTTPException) as error:
            # A refusal is an answer, and the libraries may trust a certificate that urllib does not.
            if not (
                isinstance(error, HTTPError) or isinstance(getattr(error, "reason", None), SSLCertVerificationError)
            ):
                return
        answered.set()

    # A thread, because the timeout does not cover looking up the name.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(PATIENCE_SECONDS)
    return answered.is_set()


def hub_file(repo: str, names: list[str], revision: str | None = None) -> Path | None:
    """The first of `names` that a hub repository has, or None. What is already downloaded needs no network."""
    for name in names:
        cached = try_to_load_from_cache(repo, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is None and reachable(constants.ENDPOINT):
            try:
                return Path(hf_hub_download(repo, name, revision=revision))
            except RemoteEntryNotFoundError:
                continue
            except GatedRepoError:
                raise Gated(
                    f"{repo} is gated. Accept its terms at {constants.ENDPOINT}/{repo}, then run `hf auth login`."
                ) from None
            except Exception as error:  # a failed download must not pass for a file that does not exist
                raise InputError(
                    f"Downloading {name} from {repo} failed ({type(error).__name__}). Try again."
                ) from error
    return None
