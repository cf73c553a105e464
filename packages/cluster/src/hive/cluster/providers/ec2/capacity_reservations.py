"""Looks up and waits for capacity reservations and Capacity Blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from hive.cluster.providers.ec2.aws import Aws, Json
from hive.cluster.providers.ec2.retries import POLLS_TO_APPEAR, pause
from hive.core import InputError, format_time

_UPCOMING_STATES = ("scheduled", "pending", "payment-pending", "assessing", "delayed")
_BLOCK_ENDS_EARLY_BY = timedelta(minutes=30)


@dataclass(frozen=True)
class Reservation:
    """A capacity reservation or Capacity Block, as EC2 describes it."""

    fields: Json

    @property
    def id(self) -> str:
        """The reservation's id, such as `cr-0123abcd`."""
        return str(self.fields["CapacityReservationId"])

    @property
    def is_block(self) -> bool:
        """Whether it is a Capacity Block, which is paid for in advance."""
        return self.fields.get("ReservationType") == "capacity-block"

    @property
    def starts_at(self) -> datetime | None:
        """The time at which it starts, or None once it is active."""
        if self.fields["State"] == "active":
            return None
        return self.fields.get("StartDate") or datetime.now(UTC)

    @property
    def nodes_end_at(self) -> datetime | None:
        """The time at which EC2 begins to terminate the nodes of a Capacity Block."""
        return self.fields["EndDate"] - _BLOCK_ENDS_EARLY_BY if self.is_block else None

    @property
    def placement_group(self) -> str | None:
        """The name of the placement group that it is tied to, if any."""
        return self.fields.get("PlacementGroupArn", "").rpartition("/")[2] or None


def find_reservation(aws: Aws, reservation_id: str) -> Reservation:
    """Return the reservation, or raise InputError if it is neither active nor upcoming."""
    [fields] = aws.list_all(
        "ec2:DescribeCapacityReservations",
        "CapacityReservations",
        CapacityReservationIds=[reservation_id],
    )
    if fields["State"] not in ("active", *_UPCOMING_STATES):
        raise InputError(
            f"The reservation {reservation_id} is {fields['State']}.",
            remedy="Name another, or leave `capacity_reservation` out.",
        )
    return Reservation(fields)


def wait_until_active(aws: Aws, reservation: Reservation, report: Callable[[str], None]) -> None:
    """Poll until the reservation has started."""
    while starts_at := reservation.starts_at:
        report(f"Waiting for {reservation.id}, which starts at {format_time(starts_at)}")
        pause(POLLS_TO_APPEAR)
        reservation = find_reservation(aws, reservation.id)
