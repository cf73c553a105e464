"""Fills the templates, and puts styles, scripts and data into the one file."""

import base64
import functools
import hashlib
import re
from importlib import resources
from os import PathLike
from pathlib import Path

import jinja2
from markupsafe import Markup

from hive.core import atomic_write, format_size, plural
from hive.profiler.analysis.results import Report
from hive.profiler.analysis.wording import time_text
from hive.profiler.report.lineup import Lineup
from hive.profiler.report.page import bars, plots, words
from hive.profiler.report.page.overview import overview_of
from hive.profiler.report.page.timeline import timeline_of
from hive.profiler.trace import Profile

MAX_OPS = 500

_STYLES = ("theme", "layout", "charts", "tables", "timeline")
# Each after those that it imports.
_SCRIPTS = (
    *("format", "tooltip", "tables", "tracks", "viewport", "layout", "painter", "ruler"),
    *("search", "steps", "controls", "details", "timeline", "main"),
)
_IMPORT = re.compile(r'^import [^;]* from "\./\w+\.js";\n', re.MULTILINE)
_TEXT_BYTES = 1_000


def write_html(profile: Profile, report: Report, file: str | PathLike[str]) -> None:
    """Write one page that needs no network. `report` is what `analyze` gave for `profile`."""
    lineup = Lineup(profile)
    style, script = _joined("styles", _STYLES, "css"), _joined("scripts", _SCRIPTS, "js")
    page = _template().render(
        policy=_policy(style, script),
        style=Markup(style),
        script=Markup(script),
        report=report,
        lineup=lineup,
        overview=overview_of(report, lineup),
        step_chart=plots.step_chart(report.steps),
        device_bars=bars.device_bars(report, lineup),
        idle_bars=bars.idle_bars(report, lineup),
        host_bars=bars.host_bars(report, lineup),
        rank_bars=bars.rank_bars(report),
        curves=plots.memory_curves(lineup),
        timeline=timeline_of(lineup),
        warnings=[_without_folders(warning, profile) for warning in report.warnings],
    )
    with atomic_write(Path(file)) as draft:
        draft.write_bytes(page.encode())


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        time=time_text,
        bytes=format_size,
        percent=words.percent,
        share=words.share_text,
        counted=plural,
        legible=words.legible,
    )
    environment.globals.update(MAX_OPS=MAX_OPS, MAX_BARS=bars.MAX_BARS)
    return environment.get_template("page.html")


def _finalize(value: object) -> object:
    """No template can forget to tame a text."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return words.legible(str(value), _TEXT_BYTES) if is_text else value


def _joined(folder: str, names: tuple[str, ...], suffix: str) -> str:
    """Inline modules cannot import each other, so they become one."""
    files = (resources.files(__package__) / folder / f"{name}.{suffix}" for name in names)
    return _IMPORT.sub("", "\n".join(file.read_text(encoding="utf-8") for file in files))


def _policy(style: str, script: str) -> str:
    return (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _without_folders(warning: str, profile: Profile) -> str:
    """The page is sent to others, to whom the writer's folders mean nothing."""
    about = (t.file for t in profile.traces if warning.startswith(f"{t.file}: "))
    return file.name + warning.removeprefix(str(file)) if (file := next(about, None)) else warning
