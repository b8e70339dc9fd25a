"""Renders the HTML pages. Each is one file with inline style and script, and loads nothing from elsewhere."""

import base64
import hashlib
from pathlib import Path

import jinja2

_DIRECTORY = Path(__file__).parent
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_DIRECTORY),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def render_page(name: str, **values: object) -> str:
    """Render the template `name`.html with `values`. If `name`.js exists, embed it after common.js."""
    script_path = _DIRECTORY / f"{name}.js"
    script = ""
    if script_path.exists():
        script = (_DIRECTORY / "common.js").read_text("utf-8") + script_path.read_text("utf-8")
    # The content security policy allows only the script with this digest.
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _TEMPLATES.get_template(f"{name}.html").render(values, script=script, script_digest=script_digest)
