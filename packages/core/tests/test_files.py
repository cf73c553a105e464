"""Reading text files in the encodings that people save them in, and hive's own JSON files."""

import codecs
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from hive.core import (
    DamagedDataError,
    HiveError,
    InputError,
    NewerFormatError,
    detect_encoding,
    parse_versioned_json,
    read_text,
    read_versioned_json,
    write_versioned_json,
)

UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
SHORT_TEXTS = ["é", "ü\n", "café", "données/\n", "naïve “quotes” €5\n", "BMI,Größe\n\x1a", "§±µ°\n"]


@pytest.mark.parametrize("text", SHORT_TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_short_file_is_read_without_a_wrong_guess(tmp_path, text, encoding):
    (path := tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(path) == text


def test_windows_1252_is_read_after_a_utf_8_bom_or_much_ascii(tmp_path):
    (path := tmp_path / "file").write_bytes(codecs.BOM_UTF8 + b"caf\xe9 noir\n")
    assert read_text(path) == "café noir\n"
    path.write_bytes(b"a\n" * 10**6 + b"caf\xe9\n")
    assert read_text(path).endswith("a\ncafé\n")


def test_a_binary_file_is_refused(tmp_path):
    (path := tmp_path / "file").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match="is not a text file"):
        read_text(path)


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", UNICODE)
def test_the_start_of_a_file_gives_its_encoding_wherever_it_is_cut(encoding, bom):
    data = (bom + "Größe,名前,😀,1.5\n" * 40).encode(encoding)
    assert {detect_encoding(data[:size]) for size in range(200, 300, 4)} == {encoding}


@pytest.mark.parametrize("head", [b"", b"x,y\n1,2\n"])
def test_a_file_that_starts_in_ascii_is_taken_for_utf_8(head):
    assert detect_encoding(head) == "utf-8"


def test_reading_a_utf_8_file_does_not_import_the_detector(tmp_path):
    (path := tmp_path / "file").write_bytes("[ssh]  # Zoë's\n".encode())
    script = (
        "import pathlib, sys, hive.core; hive.core.read_text(pathlib.Path(sys.argv[1]));"
        "sys.exit('chardet' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_versioned_json_is_written_with_its_version_first_and_read_back(tmp_path):
    path = tmp_path / "state.json"
    write_versioned_json(path, 1, {"at": datetime(2030, 1, 2, tzinfo=UTC)}, private=True)
    assert path.read_text() == '{"version": 1, "at": "2030-01-02T00:00:00+00:00"}'
    assert path.stat().st_mode & 0o777 == 0o600
    assert read_versioned_json(path, 2, lambda document: document["version"]) == 1


def test_a_missing_json_file_gives_none_and_an_unreadable_one_an_error(tmp_path):
    assert read_versioned_json(tmp_path / "missing.json", 1, dict) is None
    with pytest.raises(HiveError, match="Cannot read"):
        read_versioned_json(tmp_path, 1, dict)


def test_json_from_a_newer_hive_names_the_package_to_upgrade():
    with pytest.raises(NewerFormatError, match="newer version of hive") as raised:
        parse_versioned_json('{"version": 2}', 1, dict, source="It", package="hivectl-cluster")
    assert raised.value.remedy == "Upgrade hivectl-cluster."


@pytest.mark.parametrize(
    "data",
    [
        *(b"", b"\xff", b"[]", b"{}", b'{"version": 1', b'{"version": 1}'),
        *(b'{"version": %b, "name": "a"}' % version for version in (b"0", b"true", b'"1"')),
        b'{"version": 1, "name": 3}',
        pytest.param(b"[" * 100_000, id="nested"),
    ],
)
def test_damaged_json_is_reported_with_the_callers_remedy(data):
    with pytest.raises(DamagedDataError, match="The record is damaged") as raised:
        parse_versioned_json(
            data, 1, lambda document: document["name"].upper(), source="The record", remedy="Fix."
        )
    assert raised.value.remedy == "Fix."
