"""The report as one web page that needs nothing but a browser."""

from hive.profiler.report.page.writing import write_html

__all__ = ["write_html"]
