"""The words that people write for yes and no."""

import re
import unicodedata

# With the words that Excel saves for TRUE and FALSE in its most used languages.
_POSITIVE = {
    *("1", "+1", "true", "yes", "y", "positive", "pos", "checked"),
    *("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda", "истина"),
    *("ja", "oui", "sí", "sì", "si", "sim", "positiv", "positif", "positivo"),
}
_NEGATIVE = {
    *("0", "-1", "false", "no", "n", "negative", "neg", "unchecked"),
    *("falsch", "faux", "falso", "onwaar", "fałsz", "ложь"),
    *("nein", "non", "nee", "não", "negativ", "négatif", "negativo"),
}


def plain_label(label: object) -> str:
    """A label without what typing and spreadsheets vary: letter case, and `1.0` for `1`."""
    text = unicodedata.normalize("NFKC", str(label)).replace("\u2212", "-")
    return re.sub(r"^([+-]?\d)([.,]0+)?(e[+-]?0+)?$", r"\1", " ".join(text.split()).casefold())


def truth_of(label: object) -> bool | None:
    """Whether a label plainly means positive or negative; None for any other word."""
    word = plain_label(label).removesuffix(".")
    return True if word in _POSITIVE else False if word in _NEGATIVE else None


def label_meaning(label: object) -> bool | str:
    """Equal for all spellings of one label, as `Yes` and `1.0` are."""
    return plain_label(label) if (truth := truth_of(label)) is None else truth
