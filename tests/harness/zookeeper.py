"""ZooKeeper, whose protocol ClickHouse Keeper speaks."""

import socket

from tests.harness.processes import Server

CLASSPATH = "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar"
MAIN = "org.apache.zookeeper.server.ZooKeeperServerMain"


class ZooKeeper(Server):
    def command(self):
        config = self.folder / "zoo.cfg"
        config.write_text(
            f"tickTime=500\nmaxSessionTimeout=60000\ndataDir={self.folder}/data\npreAllocSize=4096\n"
            f"clientPort={self.port}\nclientPortAddress={self.host}\nmaxClientCnxns=0\nadmin.enableServer=false\n"
        )
        return ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", CLASSPATH, MAIN, config]

    def ready(self):
        try:
            with socket.create_connection((self.host, self.port), timeout=1) as connection:
                connection.sendall(b"srvr")
                return b"Zookeeper version" in connection.recv(4096)
        except OSError:
            return False
