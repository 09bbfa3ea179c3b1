"""The names by which a sheet may know a scan, kept so that they can be matched but not read."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

# Ends the kind of an alias that conceals a patient's name or birth date.
PERSONAL = " personal"
_CONCEALED = re.compile(r"sha256:([0-9a-f]{16}):([0-9a-f]{16})")
_EXTENSION = re.compile(
    r"\.(nii(\.gz)?|dcm|dicom|ima|zip|png|jpe?g|bmp|tiff?|svs|ndpi|btf|scn|npy|h5)$", re.I
)


class Named(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def aliases(self) -> Mapping[str, str]: ...
    @property
    def patient(self) -> str | None: ...


@dataclass(frozen=True)
class Identity:
    """What a label sheet is joined to. Its fields are plain JSON, and are those of a `Scan`."""

    id: str
    aliases: Mapping[str, str] = field(default_factory=dict)
    patient: str | None = None

    @classmethod
    def of(cls, scan: Named) -> Self:
        return cls(scan.id, dict(scan.aliases), scan.patient)

    @classmethod
    def of_bag(cls, name: str, patient: str) -> Self:
        aliases = {"PatientID": conceal(patient)} if patient else {}
        return cls(name, aliases, patient_key(patient))


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def conceal(name: str) -> str:
    """A name as the digests of its two `match_keys`."""
    return "sha256:{}:{}".format(*match_keys(name))


def match_keys(name: str) -> tuple[str, str]:
    """Digests of a name as it is written, and of what survives typing and spreadsheets."""
    if concealed := _CONCEALED.fullmatch(name):
        return concealed[1], concealed[2]
    return digest_of(unicodedata.normalize("NFC", name.strip())), digest_of(_loosely(name))


def patient_key(name: str) -> str | None:
    """Equal for all spellings of a patient's ID: joining two patients is safer than parting one."""
    return match_keys(name)[1] if name else None


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name) or name


def natural_key(name: str) -> list[str | int]:
    """Sorts `2.png` before `10.png`."""
    parts = re.split(r"(\d{1,64})", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _loosely(name: str) -> str:
    """Without letter case, punctuation, leading zeros, an extension, or a word said twice."""
    text = without_extension(unicodedata.normalize("NFKC", name).strip()).casefold()
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)
    text = re.sub(r"^(\S*[^\W\d]\S*) \1$", r"\1", text)
    # Zeros after a decimal point stay: 1.01 is not 1.1.
    parts = re.findall(r"(?<=\d)\.\d+|\d+|[^\W\d_]+", text)
    return " ".join(part.lstrip("0") or "0" for part in parts) or text
