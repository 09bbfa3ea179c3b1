"""What a task asks of the series that is read from a study of several."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True)
class Anatomy:
    """A part of the body, as headers name it and as slices show it.

    Attributes:
        name: As in the note "not the head".
        words: A regular expression of its names, in lower case and without accents.
        other_words: The same for the parts that a study may hold beside it.
        is_shown: Whether a slice in HU shows it, given the side of a pixel in millimetres.
    """

    name: str
    words: str
    other_words: str
    is_shown: Callable[[np.ndarray, float], bool]


@dataclass(frozen=True, kw_only=True)
class SeriesPreference:
    """The series that suits a task best. A study that has only others is still read.

    Attributes:
        anatomy: None for no part of the body over another.
        contrast: With a contrast agent rather than plain.
        sharp: A bone kernel rather than a soft one.
        thickness: Of a slice, in millimetres.
    """

    anatomy: Anatomy | None = None
    contrast: bool = False
    sharp: bool = False
    thickness: float = 5.0
