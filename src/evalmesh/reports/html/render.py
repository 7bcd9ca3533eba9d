"""Templates and static files. Autoescaping is on, and no template marks stored text as safe."""

import hashlib
from base64 import b64encode
from importlib.resources import files
from typing import NamedTuple

import jinja2

from evalmesh.core.outcome import status_of
from evalmesh.reports import formats, run_figures, terminal
from evalmesh.reports.html import charts, items, rows, transcripts, values
from evalmesh.results import classes, metrics
from evalmesh.results.roles import roles_of

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Asset(NamedTuple):
    text: str
    media_type: str
    digest: str
    """SHA-256 in base 64, as a content security policy spells it."""


def load_assets(*packages: str) -> dict[str, Asset]:
    """Read the report's static files, and those of these packages."""
    assets = {}
    for package in (__package__, *packages):
        for file in files(package).joinpath("static").iterdir():
            if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
                text = file.read_text("utf-8")
                digest = b64encode(hashlib.sha256(text.encode()).digest()).decode()
                assets[file.name] = Asset(text, media_type, digest)
    return assets


def load_templates(*packages: str) -> jinja2.Environment:
    """Return the report's templates, with those of these packages."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (__package__, *packages)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    spellings = [
        *(formats.count, formats.score, formats.score_beside, formats.signed, formats.points),
        *(formats.percent, formats.p_value, formats.duration, formats.money, terminal.printable),
        *(values.clip, values.in_full, values.shape, values.segment),
    ]
    templates.filters.update({each.__name__: each for each in spellings}, as_text=values.text)
    templates.globals.update(
        assets=load_assets(*packages),
        charts=charts,
        classes=classes,
        rows=rows,
        layout=items,
        transcripts=transcripts,
        run_figures=run_figures,
        roles_of=roles_of,
        status_of=status_of,
        outcome_for=metrics.outcome_for,
    )
    return templates
