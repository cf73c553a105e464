"""The calendar's database. No other room imports SQLAlchemy or Alembic."""
