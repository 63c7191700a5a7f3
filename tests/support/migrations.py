"""Runs one migration again, inside a test's transaction, on rows that the test has made."""

from contextlib import contextmanager

from django.db import connection
from django.db.migrations.loader import MigrationLoader


@contextmanager
def before_migration(name):
    """`name` lacks the number. Later migrations must have left its tables alone."""
    loader = MigrationLoader(connection)
    [key] = [key for key in loader.graph.nodes if key[1].partition("_")[2] == name]
    migration, state = loader.graph.nodes[key], loader.project_state(key, at_end=False)
    _run(migration.unapply, state)
    yield state.apps
    _run(migration.apply, state)


def _run(operations, state):
    connection.check_constraints()  # PostgreSQL alters no table that has checks pending
    with connection.schema_editor() as editor:
        operations(state.clone(), editor)
