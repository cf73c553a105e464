"""The users' questions to the watcher, and its answers, which pass through the database."""

import time
from collections.abc import Collection
from datetime import datetime, timedelta

from hive.core import RefusedError
from hive.reserve.domain.validation import check_user_name
from hive.reserve.domain.watcher import Permit, Watcher
from hive.reserve.service import permissions
from hive.reserve.service.unit_of_work import UnitOfWork
from hive.reserve.store.database import Transaction

ANSWER_TIMEOUT_S = 20
PERMITS_LAST = timedelta(minutes=10)

NO_WATCHER = "No watcher is running."
HOW_TO_START_WATCHER = "Start one with `hive reserve serve`."


class WatcherService:
    """Tells users whether a watcher is running, and what it may do for them."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def get(self, user: str) -> Watcher | None:
        """Return the running watcher, if there is one."""
        with self._uow.read() as tx:
            return tx.lease.holder()

    def public_key(self, user: str) -> str:
        """Return the SSH public key of the latest watcher, even if it has stopped."""
        with self._uow.read() as tx:
            if last := tx.lease.last_holder():
                return last.public_key
        raise RefusedError(
            "No watcher has run on this calendar, so it has no key.", remedy=HOW_TO_START_WATCHER
        )

    def permits(
        self,
        user: str,
        node_ids: Collection[str],
        *,
        of: str | None = None,
        anew: bool = False,
        skip_silent: bool = False,
    ) -> list[Permit]:
        """Return what the watcher can do on each node for the user or, for an admin, for `of`.

        The call waits for the watcher to try. Nodes that do not answer are left out, and the result
        is empty if no watcher is running. A recent success is reused unless `anew` is set. With
        `skip_silent`, a node that sends nothing is not waited for once another has succeeded.
        """
        check_user_name(subject := of or user)
        with self._uow.read() as tx:
            if subject != user:
                permissions.require_admin(tx, user, "see what is permitted for others")
            if not (watcher := tx.lease.holder()):
                return []
            since = tx.now if anew else max(min(watcher.since, tx.now), tx.now - PERMITS_LAST)
            has_questions = bool(_nodes_to_ask_about(tx, subject, node_ids, since, anew=anew))
        if has_questions:
            with self._uow.write() as tx:
                since = tx.now if anew else since
                tx.permits.ask(
                    subject, _nodes_to_ask_about(tx, subject, node_ids, since, anew=anew)
                )
        answers = self._answers(subject, set(node_ids), since, skip_silent=skip_silent)
        return [permit for node_id in node_ids if (permit := answers.get(node_id))]

    def _answers(
        self, user: str, node_ids: set[str], since: datetime, *, skip_silent: bool
    ) -> dict[str, Permit | None]:
        deadline = time.monotonic() + ANSWER_TIMEOUT_S
        while True:
            with self._uow.read() as tx:
                answers, running = tx.permits.answers(user, since), tx.lease.holder()
                awaited = node_ids - answers.keys()
                has_success = any(permit and permit.run for permit in map(answers.get, node_ids))
                if awaited and skip_silent and has_success:
                    questions = tx.permits.open_questions(user)
                    awaited -= {node_id for node_id, is_silent in questions.items() if is_silent}
            if not awaited or not running or time.monotonic() > deadline:
                return answers
            time.sleep(0.1)


def _nodes_to_ask_about(
    tx: Transaction, user: str, node_ids: Collection[str], since: datetime, *, anew: bool
) -> set[str]:
    answers = tx.permits.answers(user, since)
    granted = {node_id for node_id, permit in answers.items() if permit and permit.run}
    # Asking again would discard the answer that the watcher is working on.
    asked = set() if anew else tx.permits.open_questions(user).keys()
    return set(node_ids) - granted - asked


def open_permit_questions(tx: Transaction) -> list[tuple[str, str, datetime]]:
    """Return the user, the node's id and the time of each unanswered question."""
    return tx.permits.questions()


def answer_permit_question(
    tx: Transaction, user: str, node_id: str, asked_at: datetime, permit: Permit | None
) -> None:
    """Store the watcher's answer, which is None for a node that cannot be reached."""
    tx.permits.answer(user, node_id, asked_at, permit)


def mark_node_silent(tx: Transaction, user: str, node_id: str) -> None:
    """Tell whoever waits for a permit that its node has sent nothing so far."""
    tx.permits.mark_silent(user, node_id)
