"""What is kept of a DICOM header: plain values, and no patient's name or birth date."""

from typing import NamedTuple

BIG_ENDIAN = "1.2.840.10008.1.2.2"
DEFLATED = "1.2.840.10008.1.2.1.99"
BAD_RESCALE = "stored with an invalid rescale slope or intercept"


class Study(NamedTuple):
    """Never cached. Only `uid` can be shown; the other names are for `Identifiers`.

    Attributes:
        visit: A digest of the date, the accession number and who the patient is.
    """

    uid: str
    uid_alias: str
    patient: str
    accession: str
    patient_is_placeholder: bool
    visit: str


class Series(NamedTuple):
    """What decides whether a frame belongs with others, and how good they are.

    Attributes:
        agent: How strongly the tags say that contrast was given, as a `wording.Contrast`.
        spectral: A virtual monoenergetic or non-contrast image.
        unsuitable: Why such frames are not chosen, as a noun phrase; `""` for CT in HU.
        readable: Whether the stored values can be had and rescaled, should the user ask for them.
    """

    uid: str
    number: str
    description: str
    kernel: str
    kernel_group: str
    body_part: str
    agent: int
    derived: bool
    lossy: bool
    spectral: bool
    secondary_capture: bool
    unsuitable: str
    readable: bool
    thickness: float | None
    orientation: tuple[float, ...] | None
    spacing: tuple[float, ...] | None


class Encoding(NamedTuple):
    """How bytes become Hounsfield units.

    Attributes:
        hu_stated: Whether the header says, or as a CT image implies, that the result is in HU.
        padding: The lowest and highest stored value that mark the outside of the image.
    """

    syntax: str
    rows: int
    columns: int
    frames: int
    bits_allocated: int
    bits_stored: int
    high_bit: int
    signed: bool
    slope: float
    intercept: float
    rescale_stated: bool
    hu_stated: bool
    padding: tuple[int, ...] | None

    @property
    def frame_bytes(self) -> int:
        return self.rows * self.columns * self.bits_allocated // 8


class Frame(NamedTuple):
    """One image of a file.

    Attributes:
        number: Its place among the file's frames, from 0.
        time: AcquisitionTime in seconds.
        offset: Where the file's pixel data begin; None if they are missing or cut short.
        challenge_id: The slice's name in the RSNA 2019 label sheet, if it has one.
    """

    study: Study
    series: Series
    encoding: Encoding
    number: int
    offset: int | None
    compressed: bool
    position: tuple[float, ...] | None
    instance: float | None
    acquisition: float | None
    challenge_id: str
    time: float | None
    stack_id: str


class Header(NamedTuple):
    """A file's kind and, for DICOM, its frames.

    Attributes:
        kind: `dicom`, `volume`, `picture`, `damaged` (DICOM), `archive`, `other` or `unknown`.
        private: The depths at which the file's path identifies the patient.
    """

    kind: str
    frames: tuple[Frame, ...] = ()
    private: tuple[int, ...] = ()
