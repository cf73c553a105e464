"""Removing a user shuts them out, although they keep their Unix account."""

import shutil
from pathlib import Path

import pytest

from hive.core import Node, RefusedError
from hive.reserve import User
from hive.reserve.domain.accounts import SignupProof
from hive.reserve.service import accounts
from hive_testing.server import PASSWORD


@pytest.mark.usefixtures("fast_password_hashing")
def test_a_removed_user_comes_back_only_by_invitation(lab, tmp_path, raw_connection, monkeypatch):
    async def valid_proof(proof, node):
        statement = proof.command.split("'")[1]
        return f"7\n8\n{proof.name}\n{statement}"

    def sign_up(name):
        return lab.calendar.accounts.sign_up(SignupProof(name, "secret"), Node(name="a"), PASSWORD)

    monkeypatch.setattr(accounts, "_inspect", valid_proof)
    old = shutil.copy(Path(__file__).with_name("formats") / "0005.db", tmp_path / "old.db")
    raw_connection(old).execute(
        "INSERT INTO audit (at, user_name, action, subject, detail) "
        "VALUES (0, 'root', 'remove', 'user:earlier', '')"
    )
    lab.calendar.restore("root", str(old))
    lab.calendar.rules.remove("root", "user", sign_up("bob").user)
    for name in ("bob", "earlier"):
        with pytest.raises(RefusedError, match=f"has removed {name}"):
            sign_up(name)
    link = lab.calendar.accounts.invite("root", User(name="bob"))
    assert lab.calendar.accounts.accept(link.secret, PASSWORD).user == "bob"
