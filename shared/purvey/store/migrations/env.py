"""Alembic's entry point. It runs inside the caller's transaction, so a failed upgrade changes nothing."""

from alembic import context

from purvey.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True
)
context.run_migrations()
