"""What members see of the programs that others run."""

import pytest

from hive.core import DeviceProcess
from hive.reserve import User
from hive.reserve.service.sightings import program_of


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/home/ann/My Project/.venv/bin/python train.py", ""),
        ("/home/ann/Acme Inc./train", ""),
        ("/home/ann/Thesis -final (2)/train --lr 1", ""),
        ("My Project/train", ""),
        ("/long" * 59 + "/Secr", ""),
        ("/long" * 57 + "/Secret projec ", ""),
        ("/home/ann/.venv/bin/python3.12 src/train.py", "python3.12"),
        ("python " + "--flag " * 42, "python"),
        ("/usr/lib/xorg/Xorg -auth run/file", "Xorg"),
        ("/home/ann/train /data/set", "train"),
        ("./train --out=/data/set", "train"),
        ("./train --lr 1", "train"),
        ("ray::Worker", "ray::Worker"),
        (None, ""),
    ],
)
def test_a_programs_name_is_never_a_part_of_a_folders(command, name):
    assert program_of(DeviceProcess(pid=1, command=command)) == name


def test_no_reading_history_or_notice_shows_a_member_the_folder(open_lab, tmp_path, rounds_in):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("a", 1)
    lab.calendar.save_user("root", User(name="root", role="admin"))
    lab.book(1, user="bob")
    lab.start_process("a", 0, user="ann", command="/home/ann/Merger Plans/bin/python")
    rounds, watching, began = rounds_in(lab), lab.calendar.watching, lab.now
    for _ in range(3):
        rounds.after("2m")
    views = [
        watching.readings("bob"),
        watching.history("bob", "a", start=began),
        watching.notices("bob"),
    ]
    assert [("ann" in str(view), "Merger" in str(view)) for view in views] == [(True, False)] * 3
    assert "Merger Plans" in str(watching.readings("ann"))


def test_an_ignored_program_stays_ignored_whatever_its_arguments(open_lab, tmp_path):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("a", 1)
    lab.start_process("a", 0, user="gdm", command="Xorg -auth run/file")
    assert lab.states() == {"a/0": "free"}
