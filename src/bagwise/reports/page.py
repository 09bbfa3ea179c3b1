"""Writing a report as one HTML page that asks nothing of the network."""

import base64
import hashlib
import math
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from markupsafe import Markup

from bagwise.utils.files import PathLike, atomic_path
from bagwise.utils.text import counted
from bagwise.version import __version__

if TYPE_CHECKING:
    from bagwise.tasks.registry import Nouns


def write_page(
    path: PathLike, template: str, nouns: "Nouns | None" = None, /, **context: object
) -> None:
    """Render `templates/<template>`. Text is escaped, and iterators are streamed to the file.

    Args:
        nouns: For the template's own words. The values in `context` stay as they are.
    """
    page = _environment(nouns).get_template(template).generate(context)
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="\n") as file,
    ):
        file.writelines(page)


def render(template: str, **context: object) -> str:
    """As `write_page`, for a page or a part of one that is served."""
    return _environment().get_template(template).render(context)


def number(value: float | None, digits: int = 3) -> str:
    """A figure to so many decimals, or a dash where there is none."""
    return "–" if value is None or math.isnan(value) else f"{value:.{digits}f}"


def _rewording(nouns: "Nouns") -> type[Extension]:
    class Rewording(Extension):
        def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
            for token in stream:
                is_text = token.type in ("data", "string")
                yield token._replace(value=nouns.worded(token.value)) if is_text else token

    return Rewording


@cache
def _environment(nouns: "Nouns | None" = None) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bagwise.reports"),
        extensions=[_rewording(nouns)] if nouns else [],
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, counted=counted)
    environment.globals.update(version=__version__, asset=_asset, asset_hash=_asset_hash)
    return environment


def _asset(names: str | list[str]) -> Markup:
    """One file, or several after one another."""
    folder = files("bagwise.reports") / "templates"
    paths = (folder / name for name in ([names] if isinstance(names, str) else names))
    return Markup("\n".join(path.read_text(encoding="utf-8") for path in paths))


def _asset_hash(names: str | list[str]) -> str:
    return base64.b64encode(hashlib.sha256(_asset(names).encode()).digest()).decode()
