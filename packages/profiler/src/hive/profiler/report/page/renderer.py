"""Renders the templates, and inlines the styles, scripts and data into one HTML file."""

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
from hive.profiler.analysis.labels import format_time_us
from hive.profiler.analysis.results import Report
from hive.profiler.report.alignment import AlignedProfile
from hive.profiler.report.page import bars, filters, plots
from hive.profiler.report.page.header import make_header
from hive.profiler.report.page.timeline import pack_timeline
from hive.profiler.trace import Profile

MAX_OPS = 500

_STYLES = ("theme", "layout", "charts", "tables", "timeline")
# Each script comes after those that it imports.
_SCRIPTS = (
    *("format", "tooltip", "tables", "tracks", "viewport", "layout", "painter", "ruler"),
    *("search", "steps", "controls", "details", "timeline", "main"),
)
_IMPORT = re.compile(r'^import [^;]* from "\./\w+\.js";\n', re.MULTILINE)
_TEXT_BYTES = 1_000


def write_html(profile: Profile, report: Report, file: str | PathLike[str]) -> None:
    """Write a report as one HTML page, with charts and a timeline, that needs no network.

    Args:
        profile: The traces, as `read` returns them.
        report: What `analyze` returned for `profile`.
        file: The file to write.

    Raises:
        HiveError: The file cannot be written.
    """
    aligned = AlignedProfile(profile)
    style, script = _concatenate("styles", _STYLES, "css"), _concatenate("scripts", _SCRIPTS, "js")
    page = _template().render(
        policy=_content_security_policy(style, script),
        style=Markup(style),
        script=Markup(script),
        report=report,
        aligned=aligned,
        header=make_header(report, aligned),
        step_chart=plots.step_chart(report.steps),
        device_bars=bars.device_bars(report, aligned),
        idle_bars=bars.idle_bars(report, aligned),
        host_bars=bars.host_bars(report, aligned),
        rank_bars=bars.rank_bars(report),
        curves=plots.memory_curves(aligned),
        timeline=pack_timeline(aligned),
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
        time=format_time_us,
        bytes=format_size,
        percent=filters.percent,
        share=filters.format_percent,
        counted=plural,
        display_text=filters.display_text,
    )
    environment.globals.update(MAX_OPS=MAX_OPS, MAX_BARS=bars.MAX_BARS)
    return environment.get_template("page.html")


def _finalize(value: object) -> object:
    """Clean and shorten every text that a template prints, so that none can forget to."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return filters.display_text(str(value), _TEXT_BYTES) if is_text else value


def _concatenate(folder: str, names: tuple[str, ...], suffix: str) -> str:
    """Join files into one text, without imports, since inline modules cannot import each other."""
    files = (resources.files(__package__) / folder / f"{name}.{suffix}" for name in names)
    return _IMPORT.sub("", "\n".join(file.read_text(encoding="utf-8") for file in files))


def _content_security_policy(style: str, script: str) -> str:
    return (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _without_folders(warning: str, profile: Profile) -> str:
    """Remove the folders from a warning's file name, since the page is shared with others."""
    files = (t.file for t in profile.traces if warning.startswith(f"{t.file}: "))
    return file.name + warning.removeprefix(str(file)) if (file := next(files, None)) else warning
