"""Matching feature bags' columns, by name, to those that a model learned from."""

from collections.abc import Sequence

from bagwise.errors import BagwiseError
from bagwise.io.wording import some_of


def column_order(wanted: Sequence[str], given: Sequence[str], source: object) -> list[int]:
    """Where each wanted name stands among the given ones. Letter case counts only if it must."""
    keys, columns = list(wanted), list(given)
    if all(len(set(map(str.casefold, names))) == len(names) for names in (wanted, given)):
        keys, columns = ([name.casefold() for name in names] for names in (wanted, given))
    places = {name: place for place, name in enumerate(columns)}
    if missing := [name for name, key in zip(wanted, keys, strict=True) if key not in places]:
        raise BagwiseError(
            f"{source} lacks features that the model is trained on: {some_of(missing)}. It has "
            f"{some_of(given)}. Make the features in the same way, and name them as in training."
        )
    return [places[key] for key in keys]
