from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool

from resman.postgresql import patience

CHECK_SECONDS = 2.0


class DatabaseWrapper(base.DatabaseWrapper):
    pool: ConnectionPool | None

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        with patience.breaker.connecting():
            return self._live_connection(conn_params)

    def _live_connection(self, conn_params: dict[str, Any]) -> Any:
        """On meeting one dead connection, replace them all.

        The pool's own check sleeps longer after each dead one, so it times out although the server is back.
        """
        connection = super().get_new_connection(conn_params)
        if not self.pool:
            return connection
        try:
            with patience.time_limit(CHECK_SECONDS):
                ConnectionPool.check_connection(connection)
        except psycopg.OperationalError:
            self.pool.putconn(connection)
            self.pool.drain()
            return super().get_new_connection(conn_params)
        return connection
