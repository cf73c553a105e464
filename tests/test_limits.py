"""The table of limits in docs/admin/security.md against the constants in the code."""

import pkgutil
import re
from datetime import timedelta

from hive_testing.needs import REPOSITORY

UNITS = {"KiB": 1024, "MiB": 1024**2, "GiB": 1024**3, "days": 86_400}


def code(module, *names):
    found = [pkgutil.resolve_name(f"hive.{module}:{name}") for name in names]
    return [each.total_seconds() if isinstance(each, timedelta) else each for each in found]


def in_the_code():
    """For each row, the values of its numbers, in order."""
    from hive.reserve.domain.times import YEARS
    from hive.reserve.server import auth
    from hive.reserve.server.routes import calendar
    from hive.reserve.settings import ReserveSettings

    [imports] = (route for route in calendar.router.routes if route.path == "/imports")
    bodies = (auth.USUAL_BODY_LIMIT_MIB, imports.openapi_extra[auth.BODY_LIMIT])
    return [
        code("core.files", "MAX_TEXT_BYTES"),
        code("core.domain.ranges", "MAX_NAMES"),
        code("core.units", "_MAX_DURATION"),
        code("core.remote.ssh.routes", "_MAX_HOPS"),
        code("core.launch.plan", "MAX_PROGRAM_BYTES"),
        code("core.devices.probe", "_MAX_OUTPUT_BYTES"),
        code("core.remote.connection", "MAX_OUTPUT_BYTES"),
        code("cluster.spec_parser", "MAX_CHARACTERS", "MAX_VALUES"),
        code("cluster.providers.local.provider", "MAX_NODES", "MAX_GPUS"),
        code("cluster.providers.ec2.spec", "MAX_NODES", "MAX_TAGS")
        + code("cluster.providers.ec2.launch_request", "MAX_USER_DATA_BYTES"),
        code("reserve.domain.validation", "MAX_NAME_LENGTH"),
        code("reserve.domain.validation", "MAX_TITLE_LENGTH", "MAX_DESCRIPTION_LENGTH"),
        [*code("reserve.domain.times", "MAX_LENGTH"), YEARS[0], YEARS[-1]],
        code("reserve.domain.validation", "MAX_COUNT"),
        code("reserve.domain.jobs", "MAX_WORK_LENGTH"),
        code("reserve.domain.jobs", "MAX_PARAMETER_SERVERS"),
        code("reserve.domain.sweeps", "MAX_JOBS")
        + code("reserve.service.jobs.submission", "MAX_QUEUED"),
        [
            *code("reserve.execution.snapshots", "MAX_FILES"),
            ReserveSettings().snapshot_limit * UNITS["MiB"],
            *code("reserve.service.jobs.submission", "MAX_SNAPSHOT_BYTES"),
        ],
        code("reserve.compat.tensorhive.files", "MAX_DATABASE_BYTES"),
        [mib * UNITS["MiB"] for mib in bodies],
        code("reserve.server.concurrency", "PER_OPERATION", "PER_SENDER"),
        code("reserve.server.concurrency", "MAX_WAITING"),
        code("reserve.server.request_body", "BODY_TAKES_S"),
        code("reserve.server.request_body", "ARRIVING_PER_USER", "IN_MEMORY"),
        [ReserveSettings().snapshot_quota * UNITS["MiB"]],
        code("reserve.server.context", "MAX_SELECTORS_LENGTH"),
        code("reserve.server.pagination", "LARGEST_SIZE"),
        code("reserve.service.bookings.service", "LONGEST_TIMELINE"),
        code("reserve.domain.passwords", "MAX_LENGTH", "MIN_LENGTH"),
        code("reserve.service.accounts", "MAX_TOKENS"),
        code("reserve.service.nodes.service", "MOST_REGISTERED")
        + code("reserve.store.node_lists", "_MOST_LABELS"),
        code("ml.io.formats.text_file", "MAX_LINE_LENGTH"),
        code("ml.io.formats.npy", "_MAX_HEADER_BYTES"),
        code("ml.summaries", "MAX_SUMMARY_VALUES"),
        code("profiler.captures.options", "MAX_DURATION", "MAX_STEPS", "MAX_ATTEMPTS"),
        code("profiler.formats.file_reader", "MAX_JSON_BYTES"),
        code("profiler.formats.file_reader", "MAX_GROWTH", "MAX_BYTES_AT_ANY_GROWTH"),
        code("profiler.formats.json_chunks", "MAX_PIECE_BYTES", "MAX_DEPTH"),
        code("profiler.formats.json_chunks", "MAX_LOST"),
        code("profiler.formats.file_reader", "MAX_XSPACE_BYTES")
        + code("profiler.formats.planes", "MAX_PARTS"),
        code("profiler.formats.builder", "MAX_EVENTS", "MAX_TRACKS"),
    ]


def numbers(text):
    found = re.findall(r"(\d[\d,]*) ?(\w*)", text)
    return [int(digits.replace(",", "")) * UNITS.get(unit, 1) for digits, unit in found]


def test_each_documented_limit_is_the_one_in_force():
    table = (REPOSITORY / "docs/admin/security.md").read_text().partition("| At most |")[2]
    rows = re.findall(r"(?m)^\| \w+ \| (.*) \| (.*) \|$", table)
    expected = [(what, values) for (what, _), values in zip(rows, in_the_code(), strict=True)]
    assert [(what, numbers(limit)) for what, limit in rows] == expected
