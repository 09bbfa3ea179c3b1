"""The parts of the site that MkDocs makes from the code, the notebook and the project's root."""

import json
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

DOCS = Path(__file__).parent


class DoctestExamples(griffe.Extension):
    """Griffe shows `>>>` lines as code only under the heading `Examples:`."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)


def on_files(files, config):
    pages = {f"{path.stem}.md": _notebook_page(path) for path in DOCS.glob("*.ipynb")}
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        pages[name.lower()] = (DOCS.parent / name).read_text("utf-8").replace("](docs/", "](")
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))

    listed = set(re.findall(r"[\w/-]+\.md", str(config.nav)))
    if unlisted := sorted({page.src_uri for page in files.documentation_pages()} - listed):
        config.nav.append({"More": unlisted})
    return files


def on_page_markdown(markdown, page, **_):
    if not page.file.generated_by:
        markdown = re.sub(r"(\]\([\w-]+)\.ipynb\)", r"\1.md)", markdown)
    if "<!-- commands -->" in markdown:
        markdown = markdown.replace("<!-- commands -->", _commands())
    return markdown


def _notebook_page(path):
    parts = []
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        source = "".join(cell["source"])
        parts.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
    parts.insert(1, f"[Download this notebook]({path.name}) to run it.")
    return "\n\n".join(parts)


def _commands():
    from typer.main import get_command

    from bagwise.cli import app

    lines = []
    for name, command in get_command(app).commands.items():
        parameters = [parameter for parameter in command.params if not parameter.hidden]
        required = [
            _spelled(parameter) if parameter.required else f"[{_spelled(parameter)}]"
            for parameter in parameters
            if parameter.required or parameter.param_type_name == "argument"
        ]
        usage = " ".join(["bagwise", name, *required, "[OPTIONS]"])
        lines += [f"## {name}", "", command.help, "", f"```text\n{usage}\n```", ""]
        lines += ["| argument or option | meaning | default |", "|---|---|---|"]
        for parameter in parameters:
            default = f"`{parameter.default}`" if parameter.default else ""
            if parameter.default is True:
                default = f"`{parameter.opts[0]}`"
            lines.append(f"| `{_spelled(parameter, ', ')}` | {parameter.help or ''} | {default} |")
        lines.append("")
    return "\n".join(lines)


def _spelled(parameter, between_names=None):
    """As it is typed: by its first name, or by all of them if they have a separator."""
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return f"{value}..." if parameter.nargs == -1 else value
    names = [*parameter.opts, *parameter.secondary_opts]
    flag = between_names.join(names) if between_names else names[0]
    return flag if parameter.is_flag else f"{flag} {value}"
