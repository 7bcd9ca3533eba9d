"""Alembic scripts, which bring an older store up to date."""
