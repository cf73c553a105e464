"""Checks the table of limits in docs/admin/security.md against the constants in the code."""

import pkgutil
import re
from datetime import timedelta

from hive_testing.needs import REPOSITORY

UNITS = {"KiB": 1024, "MiB": 1024**2, "GiB": 1024**3, "days": 86_400}


def constants(module, *names):
    values = [pkgutil.resolve_name(f"hive.{module}:{name}") for name in names]
    return [value.total_seconds() if isinstance(value, timedelta) else value for value in values]


def limits_in_code():
    """Return the values that the code has for the numbers in each row of the table, in order."""
    from hive.reserve.domain.times import YEARS
    from hive.reserve.server import auth
    from hive.reserve.server.routes import calendar
    from hive.reserve.settings import ReserveSettings

    [imports] = (route for route in calendar.router.routes if route.path == "/imports")
    bodies = (auth.USUAL_BODY_LIMIT_MIB, imports.openapi_extra[auth.BODY_LIMIT])
    return [
        constants("core.files", "MAX_TEXT_BYTES"),
        constants("core.domain.ranges", "MAX_NAMES"),
        constants("core.units", "_MAX_DURATION"),
        constants("core.remote.ssh.routes", "_MAX_HOPS"),
        constants("core.launch.plan", "MAX_PROGRAM_BYTES"),
        constants("core.devices.probe", "_MAX_OUTPUT_BYTES"),
        constants("core.remote.connection", "MAX_OUTPUT_BYTES"),
        constants("cluster.spec_parser", "MAX_CHARACTERS", "MAX_VALUES"),
        constants("cluster.providers.local.provider", "MAX_NODES", "MAX_GPUS"),
        constants("cluster.providers.ec2.spec", "MAX_NODES", "MAX_TAGS")
        + constants("cluster.providers.ec2.launch_request", "MAX_USER_DATA_BYTES"),
        constants("reserve.domain.validation", "MAX_NAME_LENGTH"),
        constants("reserve.domain.validation", "MAX_TITLE_LENGTH", "MAX_DESCRIPTION_LENGTH"),
        [*constants("reserve.domain.times", "MAX_LENGTH"), YEARS[0], YEARS[-1]],
        constants("reserve.domain.validation", "MAX_COUNT"),
        constants("reserve.domain.jobs", "MAX_WORK_LENGTH"),
        constants("reserve.domain.jobs", "MAX_PARAMETER_SERVERS"),
        constants("reserve.domain.sweeps", "MAX_JOBS")
        + constants("reserve.service.jobs.submission", "MAX_QUEUED"),
        [
            *constants("reserve.execution.snapshots", "MAX_FILES"),
            ReserveSettings().snapshot_limit * UNITS["MiB"],
            *constants("reserve.service.jobs.submission", "MAX_SNAPSHOT_BYTES"),
        ],
        constants("reserve.compat.tensorhive.files", "MAX_DATABASE_BYTES"),
        [mib * UNITS["MiB"] for mib in bodies],
        constants("reserve.server.concurrency", "PER_OPERATION", "PER_SENDER"),
        constants("reserve.server.concurrency", "MAX_WAITING"),
        constants("reserve.server.request_body", "BODY_TAKES_S"),
        constants("reserve.server.request_body", "ARRIVING_PER_USER", "IN_MEMORY"),
        [ReserveSettings().snapshot_quota * UNITS["MiB"]],
        constants("reserve.server.context", "MAX_SELECTORS_LENGTH"),
        constants("reserve.server.context", "LARGEST_SIZE"),
        constants("reserve.service.bookings.service", "LONGEST_TIMELINE"),
        constants("reserve.domain.passwords", "MAX_LENGTH", "MIN_LENGTH"),
        constants("reserve.service.accounts", "MAX_TOKENS"),
        constants("reserve.service.nodes.service", "MAX_REGISTERED_NODES")
        + constants("reserve.store.node_lists", "_MOST_LABELS"),
        constants("ml.io.formats.text_file", "MAX_LINE_LENGTH"),
        constants("ml.io.formats.npy", "_MAX_HEADER_BYTES"),
        constants("ml.summaries", "MAX_SUMMARY_VALUES"),
        constants("profiler.captures.options", "MAX_DURATION", "MAX_STEPS", "MAX_ATTEMPTS"),
        constants("profiler.formats.file_reader", "MAX_JSON_BYTES"),
        constants("profiler.formats.file_reader", "MAX_GROWTH", "MAX_BYTES_AT_ANY_GROWTH"),
        constants("profiler.formats.json_chunks", "MAX_PIECE_BYTES", "MAX_DEPTH"),
        constants("profiler.formats.json_chunks", "MAX_LOST"),
        constants("profiler.formats.file_reader", "MAX_XSPACE_BYTES")
        + constants("profiler.formats.planes", "MAX_PARTS"),
        constants("profiler.formats.builder", "MAX_EVENTS", "MAX_TRACKS"),
    ]


def numbers(text):
    matches = re.findall(r"(\d[\d,]*) ?(\w*)", text)
    return [int(digits.replace(",", "")) * UNITS.get(unit, 1) for digits, unit in matches]


def test_each_documented_limit_is_the_one_in_force():
    table = (REPOSITORY / "docs/admin/security.md").read_text().partition("| At most |")[2]
    rows = re.findall(r"(?m)^\| \w+ \| (.*) \| (.*) \|$", table)
    expected = [
        (subject, values) for (subject, _), values in zip(rows, limits_in_code(), strict=True)
    ]
    assert [(subject, numbers(limit)) for subject, limit in rows] == expected
