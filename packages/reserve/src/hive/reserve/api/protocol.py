"""What the commands, the library and the hooks talk to: a calendar in this process, or a server's.

The type checker holds every call to both, and a test holds their signatures alike.
"""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from hive.reserve.client.http.calendar import RemoteCalendar
    from hive.reserve.client.http.jobs import RemoteJobs
    from hive.reserve.service.calendar import Calendar
    from hive.reserve.service.jobs.calls import Jobs

# In quotes, so that neither side pays for importing the other's libraries.
AnyCalendar: TypeAlias = "Calendar | RemoteCalendar"
AnyJobs: TypeAlias = "Jobs | RemoteJobs"
