"""The words that people write for yes and no."""

_POSITIVE = {"1", "1.0", "+1", "true", "yes", "y", "positive", "pos"}
_NEGATIVE = {"0", "0.0", "-1", "-1.0", "false", "no", "n", "negative", "neg"}


def truth_of(label: object) -> bool | None:
    """Whether a label plainly means positive or negative; None for any other word."""
    word = str(label).strip().casefold()
    return True if word in _POSITIVE else False if word in _NEGATIVE else None
