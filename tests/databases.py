"""Real databases that run a SQL export. The servers listen only on a socket file in their temporary directory."""

import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import duckdb
import psycopg
import pymysql
import pytest

from tests.server import wait_until

SERVER_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root


class Database:
    def __init__(self, name, connection):
        self.name = name
        self.dialect = "mysql" if name == "mysql" else None
        self._cursor = connection.cursor()

    def execute(self, statement, *parameters):
        self._cursor.execute(statement, *parameters)
        return self._cursor

    def create_input(self, column_types, rows):
        """Replace the table `input`. `column_types` has the SQL type of each column, by name."""
        quote = "`" if self.name == "mysql" else '"'
        placeholder = "?" if self.name in ("sqlite", "duckdb") else "%s"
        columns = [f"{quote}{name.replace(quote, 2 * quote)}{quote} {type_}" for name, type_ in column_types.items()]
        self.execute("DROP TABLE IF EXISTS input")
        # InnoDB limits a table to 1,017 columns.
        engine = " ENGINE=MyISAM" if self.name == "mysql" else ""
        self.execute(f"CREATE TABLE input ({', '.join(columns)}){engine}")
        self._cursor.executemany(f"INSERT INTO input VALUES ({', '.join([placeholder] * len(columns))})", rows)


@contextmanager
def open_database(name):
    connectors = {
        "sqlite": lambda: closing(sqlite3.connect(":memory:")),
        "duckdb": lambda: closing(duckdb.connect(":memory:")),
        "postgresql": connect_postgresql,
        "mysql": connect_mysql,
    }
    with connectors[name]() as connection:
        yield Database(name, connection)


@contextmanager
def connect_postgresql():
    with create_server_directory("postgres") as directory:
        data_flags = ["-D", directory / "data"]
        # In the C locale, LOWER converts only ASCII.
        setup_command = ["initdb", *data_flags, "-U", "test", "--auth=trust", "--no-sync", "--locale=C", "-E", "UTF8"]
        server_command = ["postgres", *data_flags, "-k", directory, "-c", "listen_addresses=", "-c", "fsync=off"]

        def try_connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(host=str(directory), port=5432, user="test", dbname="postgres", autocommit=True)

        with run_server(directory, setup_command, server_command), wait_until(try_connect) as connection:
            yield connection


@contextmanager
def connect_mysql():
    with create_server_directory("mysqld") as directory:
        socket_path = str(directory / "socket")
        command = ["mysqld", "--no-defaults", f"--datadir={directory / 'data'}", f"--tmpdir={directory}"]
        server_command = [*command, f"--socket={socket_path}", "--skip-networking", "--mysqlx=OFF", "--skip-log-bin"]

        def try_connect():
            if os.path.exists(socket_path):
                return pymysql.connect(unix_socket=socket_path, user="root", autocommit=True)
            return None

        with (
            run_server(directory, [*command, "--initialize-insecure"], server_command),
            wait_until(try_connect) as connection,
        ):
            connection.query("CREATE DATABASE test")
            connection.select_db("test")
            yield connection


@contextmanager
def create_server_directory(program):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"{program} is not on PATH")
    # pytest's temporary directories are private to one user, and their paths can be too long for a socket.
    with tempfile.TemporaryDirectory() as directory:
        if SERVER_USER:
            shutil.chown(directory, SERVER_USER)
        yield Path(directory)


@contextmanager
def run_server(directory, setup_command, server_command):
    # Variables such as PGPORT would change the servers' configuration.
    options = {"user": SERVER_USER, "cwd": directory, "env": {"PATH": os.environ["PATH"]}}
    subprocess.run(setup_command, check=True, **options)
    with subprocess.Popen(server_command, **options) as process:
        try:
            yield
        finally:
            process.send_signal(signal.SIGTERM)
