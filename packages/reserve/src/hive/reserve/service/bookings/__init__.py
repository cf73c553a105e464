"""The use cases for bookings. Start with `service.BookingService`."""
