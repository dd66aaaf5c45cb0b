"""Alembic's environment. Revisions are numbered, and a released one is never edited."""
