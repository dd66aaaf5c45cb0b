"""Alembic runs this file to apply the migrations, on the connection that `__main__` gives it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
