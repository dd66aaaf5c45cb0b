"""Holds the schema's migrations, for Alembic. Revisions are numbered, and a released one is never edited."""
