"""A real ClickHouse over HTTP."""

import json
import sys
import urllib.error
import urllib.request
from pathlib import Path
from xml.sax.saxutils import escape

from tests.harness.processes import PATIENCE, TOOLS, Server

# `test_*` lets each test have databases of its own. The server identity has no DDL grant.
SERVER_GRANTS = [
    "SELECT, INSERT ON noemata*.*",
    "SELECT, INSERT ON otel*.*",
    "SELECT, INSERT ON test_*.*",
    "CREATE TEMPORARY TABLE ON *.*",
]
USERS = {"admin": None, "server": SERVER_GRANTS, "alice": ["SELECT ON otel.*"], "bob": ["SELECT ON otel.*"]}


def password_of(user):
    """Distinct from every other word, so that a test can look for a leak."""
    return f"{user}-s3cret"


def _user_xml(name, grants):
    rights = "<access_management>1</access_management>"
    if grants is not None:
        rights = "<grants>" + "".join(f"<query>GRANT {escape(grant)}</query>" for grant in grants) + "</grants>"
    return (
        f"<{name}><password>{password_of(name)}</password><networks><ip>::/0</ip></networks>"
        f"<profile>default</profile><quota>default</quota>{rights}</{name}>"
    )


class ClickHouse(Server):
    """`users` adds users, as a list of grants by name. `keeper` is a ZooKeeper."""

    def __init__(self, folder, keeper=None, users=None, keeper_identity=None, **where):
        super().__init__(folder, **where)
        self.keeper = keeper
        self.keeper_identity = keeper_identity
        self.users = USERS | (users or {})

    def command(self):
        users = "".join(_user_xml(name, grants) for name, grants in self.users.items())
        (self.folder / "users.xml").write_text(f"""<clickhouse>
          <profiles><default/></profiles><quotas><default/></quotas>
          <users>
            <default><password/><networks><ip>127.0.0.1</ip></networks>
              <profile>default</profile><quota>default</quota></default>
            {users}
          </users>
        </clickhouse>""")
        (self.folder / "config.xml").write_text(f"""<clickhouse>
          <listen_host>{self.host}</listen_host><http_port>{self.port}</http_port>
          <users_config>{self.folder}/users.xml</users_config>
          <macros><shard>1</shard><replica>r1</replica></macros>
          {self._keeper_xml()}
        </clickhouse>""")
        return [sys.executable, Path(__file__).with_name("clickhouse_main.py"), TOOLS / "libchdb.so", self.folder]

    def _keeper_xml(self):
        if not self.keeper:
            return ""
        identity = f"<identity>{self.keeper_identity}</identity>" if self.keeper_identity else ""
        return f"""
          <zookeeper><node><host>{self.keeper.host}</host><port>{self.keeper.port}</port></node>{identity}</zookeeper>
          <keeper_map_path_prefix>/keeper_map_tables</keeper_map_path_prefix>"""

    def sql(self, statement, database="default", user="admin"):
        request = urllib.request.Request(
            f"{self.url}/?database={database}",
            data=statement.encode(),
            headers={"X-ClickHouse-User": user, "X-ClickHouse-Key": password_of(user)},
        )
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE) as reply:
                return reply.read().decode().removesuffix("\n")
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def rows(self, statement, database="default"):
        return [json.loads(line) for line in self.sql(f"{statement} FORMAT JSONEachRow", database).splitlines()]

    def config(self, database="default", user="server"):
        """The `clickhouse` section of a config."""
        return {
            "url": self.url,
            "database": database,
            "username": user,
            "password": password_of(user),
            "admin_username": "admin",
            "admin_password": password_of("admin"),
        }
