"""The names by which a sheet may know a scan, and how two spellings of one are matched."""

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

_CONCEALED = re.compile(r"sha256:([0-9a-f]{16}):([0-9a-f]{16})")
_PRIVATE_HEADING = re.compile(
    r"patient|mrn|accession|(pat|sur|last|family|full|first)name|birth|dob"
)
_LONG_NUMBER = re.compile(r"\d{5}")
_EXTENSION = re.compile(
    r"\.((nii|hdr|img)(\.gz)?|nrrd|nhdr|mh[ad]|dcm|dicom|ima|zip|tar(\.\w+)?|tgz|7z|rar"
    r"|png|jpe?g|bmp|tiff?|svs|ndpi|btf|scn|mrxs|vsi|czi|bif|vm[su]|svslide|isyntax"
    r"|npy|h5|hdf5|pth?)$",
    re.I,
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Identifiers:
    """A scan's names other than its ID. They go into the link table and into no other output.

    A name is `""` if it is unknown. One that may show a patient's name or birth date, as any
    folder's may, is held as `conceal` gives it, so that it can be matched but not read.

    Attributes:
        folders: The folders and files that hold this scan alone.
        parents: The folders above those, which hold other scans too.
        personal: The folders and parents that are known to show a name or birth date.
        slices: Each slice's name in the RSNA 2019 label sheet, if it has one.
    """

    accession: str = ""
    patient_id: str = ""
    study_uid: str = ""
    folders: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    personal: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()

    def by_kind(self) -> Iterator[tuple[str, str]]:
        """Each known name of the whole scan, after its kind."""
        yield from (("folder", name) for name in self.folders)
        yield from (("parent", name) for name in self.parents)
        from_header = {
            "StudyInstanceUID": self.study_uid,
            "AccessionNumber": self.accession,
            "PatientID": self.patient_id,
        }
        yield from ((kind, name) for kind, name in from_header.items() if name)


class Named(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def identifiers(self) -> Identifiers: ...
    @property
    def patient(self) -> str | None: ...


@dataclass(frozen=True)
class Identity:
    """What a label sheet is joined to. Its fields are those of a `Scan`."""

    id: str
    identifiers: Identifiers = Identifiers()
    patient: str | None = None

    @classmethod
    def of(cls, scan: Named) -> Self:
        return cls(scan.id, scan.identifiers, scan.patient)

    @classmethod
    def of_bag(cls, name: str, patient: str) -> Self:
        return cls(name, Identifiers(patient_id=patient), patient_key(patient))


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


def may_identify_patients(heading: str, names: Collection[str], scans: Iterable[Named]) -> bool:
    """Whether a sheet's column of names must not be quoted, even where it names no scan.

    Args:
        heading: In lower case, without spaces or punctuation.
    """
    if _PRIVATE_HEADING.search(heading) or any(map(_LONG_NUMBER.search, names)):
        return True
    private = {
        match_keys(name)[1]
        for known in (scan.identifiers for scan in scans)
        for name in (known.patient_id, known.accession, *known.personal)
        if name
    }
    # If some rows name their scans in this way, so may the others.
    return bool(private) and any(match_keys(name)[1] in private for name in names)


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
