"""Splits the output of probe.sh into sections, and parses the values in them."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from hive.core.devices.readings import Device

# How the lines of an answer begin: rows of CSV, JSON, and rocm-smi's banners and process lists.
_ANSWER = re.compile(r"""(\d+|GPU-\S+), |[{}"]|[\[\]],?$|\[\{|==|PID \d+ is using|[\d ]+$""")


@dataclass(frozen=True)
class Section:
    """The output of one command that the probe ran."""

    text: str
    status: int | None
    """The command's exit status, or None if the probe was cut off before it ended."""

    @property
    def error_text(self) -> str:
        """The tool's own message, or else its exit status."""
        return self.remark or f"exit status {self.status}"

    @property
    def remark(self) -> str | None:
        """The first line that the tool printed apart from its data, if there is one."""
        lines = (line.strip() for line in self.text.splitlines())
        return next((line[:200] for line in lines if line and not _ANSWER.match(line)), None)

    def json(self) -> Any:
        """Return the JSON document in the output, skipping any warnings, or None."""
        for start in re.finditer(r"^\s*[{\[]", self.text, re.MULTILINE):
            try:
                return json.JSONDecoder().raw_decode(self.text, start.end() - 1)[0]
            except (ValueError, RecursionError):
                continue
        return None


ProbeOutput = dict[str, Section]


@dataclass(frozen=True)
class VendorResult:
    """The devices that one vendor's tool listed, and its error if it failed."""

    devices: tuple[Device, ...] = ()
    error: str | None = None


def parse_probe_output(output: bytes) -> ProbeOutput:
    """Split the probe's output into its sections, by name."""
    sections: ProbeOutput = {}
    name = ""
    for part in output.decode(errors="replace").split("\x1e")[1:]:
        header, _, text = part.partition("\n")
        if re.fullmatch(r"=[0-9]+", header) and name:
            sections[name] = Section(sections[name].text, int(header[1:]))
        else:
            name = header.strip()
            sections[name] = Section(text, None)
    return sections


def number(value: object) -> float | None:
    """Parse the number at the start of a value. A placeholder such as `[N/A]` gives None."""
    match = re.match(r"\s*([0-9]+(?:\.[0-9]+)?)(?![\w.]*x)", str(value))
    return float(match[1]) if match and math.isfinite(float(match[1])) else None


def integer(value: object, *, per: int = 1) -> int | None:
    """Parse a number like `number`, divide it by `per`, and round it down."""
    parsed = number(value)
    return None if parsed is None else int(parsed // per)


def text(value: object) -> str | None:
    """Return a value as text, or None if it is empty or a placeholder."""
    name = str(value or "").strip()
    return None if not name or name.startswith("[") or name.upper() == "N/A" else name
