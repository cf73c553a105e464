from .client import Client as Client
from .client import HeldBooking as HeldBooking
from .client import connect as connect
from .domain.bookings import Booking as Booking
from .domain.bookings import Hold as Hold
from .domain.devices import Gpu as Gpu
