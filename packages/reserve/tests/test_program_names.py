"""What members see of the programs that others run."""

from hive.reserve import User


def test_no_reading_history_or_notice_shows_a_member_the_folder(open_lab, tmp_path, make_rounds):
    lab = open_lab(tmp_path / "lab.db")
    lab.add("a", 1)
    lab.calendar.rules.save("root", User(name="root", role="admin"))
    lab.book(1, user="bob")
    command = "/home/ann/Merger Plans/bin/python"
    lab.start_process("a", 0, user="ann", command=command, program="python")
    rounds, began = make_rounds(lab), lab.now
    for _ in range(3):
        rounds.after("2m")
    views = [
        lab.calendar.nodes.readings("bob"),
        lab.calendar.nodes.history("bob", "a", start=began),
        lab.calendar.notices.list("bob"),
    ]
    assert [("ann" in str(view), "Merger" in str(view)) for view in views] == [(True, False)] * 3
    assert "Merger Plans" in str(lab.calendar.nodes.readings("ann"))
