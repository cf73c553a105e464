"""The JSON of `hive profile report`."""

from dataclasses import asdict

from hive.profiler.analysis.totals import Report


def as_document(report: Report) -> dict[str, object]:
    # The key is part of the fixed interface. The analysis gives totals, and makes no findings.
    return {**asdict(report), "findings": []}
