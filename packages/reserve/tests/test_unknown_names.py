"""New users get the groups that were asked for, and no rule names what does not exist."""

import os
import pwd

import pytest

from hive.core import InputError
from hive.reserve import Audience, Grant, Group, Quota, User
from hive.reserve.domain.rules import Hardware


@pytest.fixture
def lab(lab):
    lab.add("a", 2)
    lab.calendar.rules.save("root", User(name="barbara"))
    return lab


def quota_for(*users, gpus=1):
    return Quota(name="q", audience=Audience(users=users), gpus=gpus)


def test_a_rule_for_a_mistyped_user_is_refused_with_the_nearest_name(lab):
    with pytest.raises(InputError, match="no user 'barbra'") as caught:
        lab.rule(quota_for("barbara", "barbra"))
    assert "Did you mean 'barbara'?" in caught.value.remedy
    assert lab.calendar.rules.get("root").quotas == ()


def test_a_rule_may_name_anyone_who_has_booked_or_has_an_account_on_this_machine(lab):
    lab.calendar.bookings.cancel("never-added", lab.book(1, user="never-added").id)
    lab.calendar.rules.save("root", User(name="boss", role="admin"))
    rule = quota_for("never-added", pwd.getpwuid(os.getuid()).pw_name)
    assert lab.calendar.rules.save("boss", rule).applied


def test_a_rule_that_names_a_removed_user_can_still_be_changed(lab):
    lab.rule(quota_for("barbara"))
    lab.calendar.rules.remove("root", "user", "barbara")
    assert lab.rule(quota_for("barbara", gpus=2)).applied


@pytest.mark.parametrize("wrong", [Hardware(nodes=("a", "b")), Hardware(devices=("a/0",))])
def test_a_grant_or_maintenance_for_an_unknown_id_is_refused(lab, wrong):
    lab.states()
    with pytest.raises(InputError, match="has the id"):
        lab.rule(Grant(name="g", hardware=wrong))
    with pytest.raises(InputError, match="has the id"):
        lab.calendar.maintenance.create("root", wrong)
    with pytest.raises(InputError, match="no node and no GPU"):
        lab.calendar.maintenance.create("root", Hardware())
    assert (lab.calendar.rules.get("root").grants, lab.calendar.maintenance.list("root")) == (
        (),
        [],
    )


def test_a_new_user_can_be_kept_out_of_the_default_groups(connection_mode, reserve, client):
    client.admin.save(Group(name="students", default=True))
    client.admin.save(Group(name="staff"))
    client.admin.save(User(name="u1", groups=("staff",)), default_groups=False)
    add = "invitations add" if connection_mode.server else "users add"
    reserve(f"{add} u2 --group staff --no-default-groups")
    reserve(f"{add} u3 --group staff")
    groups = [user.groups for user in client.admin.rules().users if user.name != "ann"]
    assert groups == [("staff",), ("staff",), ("staff", "students")]
    if connection_mode.server:
        assert "stays unchanged" in reserve("invitations add u1 --admin").err


def test_a_listing_points_out_a_name_that_is_no_users(reserve):
    reserve("users add barbra")
    reserve("quotas add q --user barbra --user ann --gpus 1")
    assert "not known users" not in reserve("quotas").err
    reserve("users remove barbra")
    assert "not known users, so check them: barbra." in reserve("quotas").err


def test_booking_for_someone_who_is_not_a_user_says_so(reserve):
    reserve("users add barbara")
    assert "Did you mean 'barbara'?" in reserve("1 --for 1h --user barbra").err
    assert "Warning" not in reserve("1 --for 1h --user barbara").err
