"""Recognising a patient's name or birth date in folder names and descriptions."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import permutations

from bagwise.io.discovery.tree import Parts
from bagwise.io.identifiers import without_extension

# What anonymisers write, and what folders are called anyway.
_COMMON = re.compile(
    r"anon\w*|removed|unknown|none|null|no|name|patient|pat|subject|sub|case|study|series|scan"
    r"|image|test|phantom|synthetic|demo|head|brain|ct|id|dr|mr|mrs|ms|jr|de|van|von|der|la|al"
)
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_WORD = re.compile(r"[^\W\d_]+")
_PUNCTUATION = re.compile(r"[\W_]+")
_DATE_PUNCTUATION = re.compile(r"(?<=\d)[-_./ ](?=\d)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class PersonalDetails:
    """One patient's name and birth date. They live in memory only, while a header is read."""

    def __init__(self, name: str = "", birth_date: str = "", patient_id: str = "") -> None:
        if name == patient_id and "^" not in name and re.search(r"\d", name):
            name = ""  # An anonymiser put the same code in both.
        self._words: set[str] = set()
        self._fragments: set[str] = set()
        lower = unicodedata.normalize("NFC", name).casefold()
        for spelling in {*_plain(lower).split("="), *_plain(lower.translate(_UMLAUTS)).split("=")}:
            self._learn(spelling)
        self._dates = _spellings_of_date(re.sub(r"\D", "", birth_date))

    def _learn(self, name: str) -> None:
        words = [word for word in _WORD.findall(name) if not _COMMON.fullmatch(word)]
        self._words.update(word for word in words if len(word) > 1)
        self._fragments.update(word for word in words if len(word) >= (4 if word.isascii() else 2))
        pieces = [piece for piece in _PUNCTUATION.split(name) if piece][:4]
        if len(pieces) > 1 and len("".join(pieces)) > 4:
            self._fragments.update("".join(order) for order in permutations(pieces))
        pairs = permutations([piece for piece in pieces if piece in words], 2)
        self._fragments.update(a + b for a, b in pairs if len(a + b) > 3)

    def occur_in(self, text: str) -> bool:
        plain = _plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
        joined = _PUNCTUATION.sub("", plain)
        if any(fragment in joined for fragment in self._fragments):
            return True
        if self._words.intersection(_WORD.findall(plain)):
            return True
        digits = _DATE_PUNCTUATION.sub("", plain)
        return any(date in (digits if date.isdigit() else joined) for date in self._dates)

    def removed_from(self, text: str) -> str:
        return "(hidden)" if text and self.occur_in(text) else text


def echoes_of(private: Collection[Parts], paths: Iterable[Parts]) -> set[Parts]:
    """The folders and files on `paths` that share a word or date with a private one.

    This covers what has no readable header to tell whose it is, such as a damaged file.
    """
    words = {word for path in private for word in _telling_words(path[-1])}
    places = {path[: depth + 1] for path in paths for depth in range(len(path))} if words else ()
    return {place for place in places if not words.isdisjoint(_telling_words(place[-1]))}


def _telling_words(name: str) -> list[str]:
    plain = _DATE_PUNCTUATION.sub("", _plain(without_extension(name)))
    words = re.findall(r"[^\W\d_]{2,}|\d{8}", plain)
    return [word for word in words if not _COMMON.fullmatch(word)]


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _spellings_of_date(date: str) -> set[str]:
    if len(date) != 8 or not "01" <= date[4:6] <= "12":
        return set()
    year, month, day = date[:4], date[4:6], date[6:]
    named = _MONTHS[int(month) - 1]
    return {date, day + month + year, month + day + year, day + named + year, named + day + year}
