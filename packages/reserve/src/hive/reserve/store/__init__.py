"""The calendar's database. No other layer imports SQLAlchemy or Alembic."""
