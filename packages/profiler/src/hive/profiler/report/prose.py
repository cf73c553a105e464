"""Findings as paragraphs."""

import textwrap
from collections.abc import Iterator

from hive.profiler.analysis.comparison import Comparison
from hive.profiler.analysis.results import Report
from hive.profiler.analysis.wording import time_text


def report_lines(report: Report, width: int) -> Iterator[str]:
    yield "Findings"
    if not report.ranks:
        yield "None, since nothing that takes time was recorded."
    elif not report.findings:
        yield "None of the known faults costs much here."
    for place, finding in enumerate(report.findings, 1):
        stake = f"{time_text(finding.at_stake_us)} at stake ({finding.at_stake_pct:.0f}%)"
        yield from [""] * (place > 1)
        yield f"{place}. {finding.code}: {stake}"
        yield _paragraph(" ".join([finding.message, *finding.evidence]), "   ", width)
        yield "   Try:"
        yield from (_paragraph(advice, "   - ", width) for advice in finding.advice)
    if report.summary:
        yield from ["", _paragraph(report.summary, "", width)]


def comparison_lines(comparison: Comparison, width: int) -> Iterator[str]:
    yield _paragraph(comparison.summary, "", width)
    for label, findings in ("New", comparison.new_findings), ("Gone", comparison.gone_findings):
        for finding in findings:
            text = f"{finding.code} ({finding.at_stake_pct:.0f}%). {finding.message}"
            yield _paragraph(text, f"{label}: ", width)


def _paragraph(text: str, lead: str, width: int) -> str:
    return textwrap.fill(
        text,
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_on_hyphens=False,
        break_long_words=False,
    )
