"""The series that hemorrhage is read from: the plain brain, in a soft kernel."""

import numpy as np

from bagwise.io.preference import Anatomy, SeriesPreference
from bagwise.io.window import Window

_HEAD = (
    r"head|brain|skull|cran[ei]\w*|cerebr\w*|cerveau|cervello|ence(f|ph)al\w*|tete|testa|cabe[zc]a"
    r"|kopf|schae?del\w*|(ge)?hirn\w*|cct|hoofd|hersen\w*|schedel|hjern\w*|hjarn\w*|huvud|caput"
    r"|g[lł]ow[ay]|hlav[ay]|moz[eg]\w*|beyin|kafa|kranial|голов\w*|мозг\w*|череп\w*"
    r"|[头頭颅顱脑腦]|뇌|두부"
)
_ELSEWHERE = (
    r"[ctl]?spine|cervic\w*|neck|[hbl]ws|hals\w*|cou|collo|cuello|pescoco|rachi\w*|col[ou]n+a"
    r"|columna|lumba\w*|fac(e|ial)\w*|sinus\w*|nnh|orbit\w*|temporal|felsenbein|maxill\w*|max"
    r"|mandib\w*|chest|th?ora[xc]\w*|lung\w*|abd\w*|addom\w*|bauch|buik|brzu\w*|pelvi\w*|becken"
    r"|bassin|ше[яи]|груд\w*|брюш\w*|[颈頸頚胸腹盆]|복부|흉부|경추"
)
_WINDOW = Window(40, 120)
_SMALLEST_BRAIN_MM2 = 2500


def _shows_brain(hu: np.ndarray, pixel_mm: float) -> bool:
    # OpenCV is slow to import, and most studies are told apart by their headers.
    from bagwise.tasks.hemorrhage.cranium import Tissues

    grey = np.clip(255 * (hu - _WINDOW.low) / _WINDOW.width, 0, 255).astype(np.uint8)
    return bool(
        Tissues(grey, _WINDOW, pixel_mm).enclosed().sum() * pixel_mm**2 > _SMALLEST_BRAIN_MM2
    )


PLAIN_BRAIN = SeriesPreference(
    anatomy=Anatomy(name="head", words=_HEAD, other_words=_ELSEWHERE, is_shown=_shows_brain)
)
