"""Templates and static files. Autoescaping is on, and no template marks stored text as safe."""

import hashlib
from base64 import b64encode
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from evalmesh.server import charts, diff, formats, rows


class Asset(NamedTuple):
    text: str
    media_type: str
    digest: str
    """SHA-256 in base 64, as a content security policy spells it."""


def _asset(name: str, media_type: str) -> Asset:
    text = files("evalmesh.server").joinpath("static", name).read_text("utf-8")
    return Asset(text, media_type, b64encode(hashlib.sha256(text.encode()).digest()).decode())


_MEDIA_TYPES = {
    "style.css": "text/css",
    "page.js": "text/javascript",
    "live.js": "text/javascript",
    "report.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
ASSETS = {name: _asset(name, media_type) for name, media_type in _MEDIA_TYPES.items()}

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("evalmesh.server"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(formats.FILTERS)
templates.globals.update(assets=ASSETS, charts=charts, diff=diff, rows=rows)


def render(template: str, /, **values: Any) -> str:
    return templates.get_template(template).render(values)
