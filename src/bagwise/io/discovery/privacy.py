"""Recognising what identifies a patient in the names of folders and files, and in descriptions."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import permutations

from anyascii import anyascii

from bagwise.io.discovery.tree import File, Parts
from bagwise.io.identifiers import without_extension

# What anonymisers write, and what folders are called anyway.
_COMMON = re.compile(
    r"anon\w*|removed|unknown|none|null|no|name|patient|pat|subject|sub|case|study|series|scan"
    r"|image|test|phantom|synthetic|demo|head|brain|ct|id|dr|mr|mrs|ms|jr|de|van|von|der|la|al"
)
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
# Letters that transliterations exchange, and those that they add or drop.
_SOUNDS = str.maketrans("wfgcqzbd", "vvkkkspt", "aeiouyjh")
# A zip does not say in which of these a computer wrote its entries' names.
_CODE_PAGES = (
    *("utf-8", "cp437", "cp737", "cp775", "cp850", "cp852", "cp857", "cp862", "cp866", "cp874"),
    *("cp720", "cp932", "gbk", "cp949", "cp950", *(f"cp{number}" for number in range(1250, 1259))),
)
_WORD = re.compile(r"[^\W\d_]+")
_PUNCTUATION = re.compile(r"[\W_]+")
_DATE_PUNCTUATION = re.compile(r"(?<=\d)[-_./ ](?=\d)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SHORTEST_NUMBER = 5


class PersonalDetails:
    """One patient's name, birth date and numbers. They live only while a header is read."""

    def __init__(
        self, name: str = "", birth_date: str = "", patient_id: str = "", accession: str = ""
    ) -> None:
        is_code = name == patient_id and "^" not in name and bool(re.search(r"\d", name))
        # An anonymiser may have put the same code in both.
        lower = "" if is_code else unicodedata.normalize("NFC", name).casefold()
        self._words: set[str] = set()
        self._fragments: set[str] = set()
        self._sounds: set[str] = set()
        self._is_ascii = lower.isascii()
        for group in lower.split("="):
            self._learn(_PUNCTUATION.split(group))
        self._dates = _spellings_of_date(re.sub(r"\D", "", birth_date))
        self._numbers = _numbers_pattern(patient_id, accession)
        # Beside a person's name the numbers are the hospital's. Otherwise they may be pseudonyms.
        self._is_named = bool(self._words) and not re.search(r"\d", name)

    def _learn(self, pieces: list[str]) -> None:
        """Each word of the name, also as a program that knows only ASCII would have written it."""
        spellings = {
            tuple(map(_plain, pieces)),
            tuple(map(_folded, pieces)),
            tuple(_folded(piece.translate(_UMLAUTS)) for piece in pieces),
            tuple(p if len(p := _only_ascii(piece)) > 2 else "" for piece in pieces),
        }
        for spelling in spellings:
            parts = [part for part in spelling if part][:4]
            words = [
                word for word in _WORD.findall(" ".join(spelling)) if not _COMMON.fullmatch(word)
            ]
            pairs = [a + b for a, b in permutations([part for part in parts if part in words], 2)]
            self._words.update(word for word in words if len(word) > 1)
            self._fragments.update(w for w in words + pairs if len(w) >= (4 if w.isascii() else 2))
            if len(parts) > 1 and len("".join(parts)) > 4:
                self._fragments.update("".join(order) for order in permutations(parts))
            self._sounds.update(_sounds([*words, *pairs, "".join(words)]))

    def occur_in(self, text: str) -> bool:
        """Whether the text shows the name or the birth date."""
        if any(map(self._name_occurs_in, _readings(text))):
            return True
        plain = _plain(text)
        digits, joined = _DATE_PUNCTUATION.sub("", plain), _PUNCTUATION.sub("", plain)
        return any(date in (digits if date.isdigit() else joined) for date in self._dates)

    def _name_occurs_in(self, text: str) -> bool:
        spaced = unicodedata.normalize("NFC", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
        words = _WORD.findall(_plain(spaced))
        joined = _PUNCTUATION.sub("", _plain(spaced))
        if not text.isascii():
            words += map(_folded, _WORD.findall(spaced))
            joined = f"{joined} {_folded(spaced)} {_folded(spaced.casefold().translate(_UMLAUTS))}"
        if self._words.intersection(words) or any(part in joined for part in self._fragments):
            return True
        may_be_transliterated = not (self._is_ascii and text.isascii())
        return may_be_transliterated and not self._sounds.isdisjoint(
            _sounds([*words, "".join(words)])
        )

    def removed_from(self, text: str) -> str:
        shows_number = self._numbers and self._numbers.search(text)
        return "(hidden)" if text and (shows_number or self.occur_in(text)) else text

    def private_depths(self, file: File) -> tuple[int, ...]:
        """The names on a file's path that must not be shown. Those above the tree count from -1."""
        folders = _private_folders(self, file.above, file.parts[:-1])
        name = file.parts[-1]
        # A pseudonym is shown as a scan's ID, but not as a part of each slice's name.
        has_number = self._numbers and self._numbers.search(name)
        is_pseudonym = self._numbers and self._numbers.fullmatch(without_extension(name))
        is_private = (has_number and not is_pseudonym) or self._identify(name)
        return (*folders, len(file.parts) - 1) if is_private else folders

    def _identify(self, name: str) -> bool:
        return bool(
            self._is_named and self._numbers and self._numbers.search(name)
        ) or self.occur_in(name)


@lru_cache(maxsize=256)
def _private_folders(details: PersonalDetails, above: Parts, folders: Parts) -> tuple[int, ...]:
    names = enumerate((*above, *folders), start=-len(above))
    return tuple(depth for depth, name in names if details._identify(name))


def places_named_like(private: Collection[Parts], paths: Iterable[Parts]) -> set[Parts]:
    """The folders and files on `paths` that share a word, date or long number with a private one.

    This covers what has no readable header to tell whose it is, such as a damaged file.
    """
    words = {word for path in private for word in _telling_words(path[-1])}
    places = {path[: depth + 1] for path in paths for depth in range(len(path))} if words else ()
    return {place for place in places if not words.isdisjoint(_telling_words(place[-1]))}


def _telling_words(name: str) -> list[str]:
    plain = _DATE_PUNCTUATION.sub("", _plain(without_extension(name)))
    words = re.findall(r"[^\W\d_]{2,}|\d{8}|\d{7}", plain)
    return [word for word in words if not _COMMON.fullmatch(word)]


def _numbers_pattern(*identifiers: str) -> re.Pattern[str] | None:
    """Finds each identifier with any punctuation. Short ones turn up in any name by chance."""
    patterns = [
        r"[\W_]*".join(f"0*{part.lstrip('0')}" if part.isdigit() else part for part in parts)
        for parts in (re.findall(r"\d+|[^\W\d_]+", text) for text in identifiers)
        if len("".join(parts).lstrip("0")) >= _SHORTEST_NUMBER
        and re.search("[1-9]", "".join(parts))
    ]
    return re.compile(rf"(?<!\d)(?:{'|'.join(patterns)})(?!\d)", re.I) if patterns else None


def _readings(text: str) -> set[str]:
    """The text, and what it may have been before it was decoded in the wrong code page."""
    if text.isascii():
        return {text}
    encoded = {os.fsencode(text)} if re.search("[\udc80-\udcff]", text) else set()
    for wrong in ("cp437", "cp850", "cp1252", "latin-1"):
        with suppress(UnicodeError):
            encoded.add(text.encode(wrong))
    return {text, *(raw.decode(page, "ignore") for raw in encoded for page in _CODE_PAGES)}


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return unicodedata.normalize("NFC", bare)


def _folded(text: str) -> str:
    return _PUNCTUATION.sub("", anyascii(text)).lower()


def _only_ascii(text: str) -> str:
    return text.encode("ascii", "ignore").decode()


def _sounds(words: Iterable[str]) -> set[str]:
    """The consonants of each word, which `Pyotr` and `Petr`, or `Iwanoff` and `Ivanov`, share."""
    telling = (word for word in words if word.isascii() and not _COMMON.fullmatch(word))
    # In Arabic and Hebrew, the letter for w stands for o and u as well.
    spellings = (spelling for word in telling for spelling in (word, word.replace("w", "")))
    sounds = (re.sub(r"(.)\1+", r"\1", word).translate(_SOUNDS) for word in spellings)
    return {sound for sound in sounds if len(sound) > 2}


def _spellings_of_date(date: str) -> set[str]:
    if len(date) != 8 or not "01" <= date[4:6] <= "12":
        return set()
    year, month, day = date[:4], date[4:6], date[6:]
    named = _MONTHS[int(month) - 1]
    return {date, day + month + year, month + day + year, day + named + year, named + day + year}
