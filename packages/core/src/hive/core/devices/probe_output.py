"""What the probe printed, by section."""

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
    text: str
    status: int | None
    """None if the probe was cut off during it."""

    @property
    def complaint(self) -> str:
        return self.remark or f"exit status {self.status}"

    @property
    def remark(self) -> str | None:
        """The first line that the tool printed beside its answer, if there is one."""
        lines = (line.strip() for line in self.text.splitlines())
        return next((line[:200] for line in lines if line and not _ANSWER.match(line)), None)

    def json(self) -> Any:
        """The JSON document among any warnings, or None."""
        for start in re.finditer(r"^\s*[{\[]", self.text, re.MULTILINE):
            try:
                return json.JSONDecoder().raw_decode(self.text, start.end() - 1)[0]
            except (ValueError, RecursionError):
                continue
        return None


Transcript = dict[str, Section]


@dataclass(frozen=True)
class Findings:
    """What one vendor's tool gave."""

    devices: tuple[Device, ...] = ()
    error: str | None = None


def parse_transcript(output: bytes) -> Transcript:
    transcript: Transcript = {}
    name = ""
    for part in output.decode(errors="replace").split("\x1e")[1:]:
        header, _, text = part.partition("\n")
        if re.fullmatch(r"=[0-9]+", header) and name:
            transcript[name] = Section(transcript[name].text, int(header[1:]))
        else:
            name = header.strip()
            transcript[name] = Section(text, None)
    return transcript


def number(value: object) -> float | None:
    """The number that a value starts with. A placeholder such as `[N/A]` is unknown, never 0."""
    found = re.match(r"\s*([0-9]+(?:\.[0-9]+)?)(?![\w.]*x)", str(value))
    return float(found[1]) if found and math.isfinite(float(found[1])) else None


def whole(value: object, *, per: int = 1) -> int | None:
    parsed = number(value)
    return None if parsed is None else int(parsed // per)


def text(value: object) -> str | None:
    """A name, unless it is a placeholder."""
    name = str(value or "").strip()
    return None if not name or name.startswith("[") or name.upper() == "N/A" else name
