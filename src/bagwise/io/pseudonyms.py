"""Names for patients that are the same in each of a user's runs, and cannot be guessed back."""

import hmac
import os
import re
import secrets
from collections.abc import Iterable

import platformdirs

from bagwise.errors import BagwiseError
from bagwise.utils.files import write_atomically

_PSEUDONYM = re.compile(r"(key[0-9a-f]{6})-[0-9a-f]{20}")
_SHORTEST_KEY = 16


def pseudonyms(patients: Iterable[str | None]) -> list[str]:
    """A keyed digest of each patient, after a mark of the key; `""` for an unknown one."""
    key = _secret_key()

    def digest(text: str) -> str:
        return hmac.new(key, text.encode(), "sha256").hexdigest()

    return [f"key{digest('')[:6]}-{digest(name)[:20]}" if name else "" for name in patients]


def keys_of(patients: Iterable[str]) -> set[str]:
    """The marks of the keys that made the pseudonyms among these names."""
    return {match[1] for name in patients if (match := _PSEUDONYM.fullmatch(name))}


def _secret_key() -> bytes:
    """`BAGWISE_KEY`, or else a random key that is made once and kept with the user's own data."""
    if given := os.environ.get("BAGWISE_KEY"):
        if len(given) < _SHORTEST_KEY:
            raise BagwiseError(
                f"BAGWISE_KEY could be guessed. Use {_SHORTEST_KEY} or more characters."
            )
        return os.fsencode(given)
    path = platformdirs.user_data_path("bagwise") / "key"
    fresh = secrets.token_hex(32).encode()
    try:
        if not (path.exists() and path.stat().st_size >= _SHORTEST_KEY):
            write_atomically(path, fresh, private=True)
        return path.read_bytes().strip()
    except (OSError, BagwiseError):
        return fresh  # This run's patients are still grouped, and its mark shows the new key.
