"""A private certificate authority, and a proxy that puts TLS in front of a plain server.

authority = Authority(tmp_path / "ca")
with TlsProxy(tmp_path / "proxy", clickhouse, authority) as proxy:
    config = {"url": proxy.url, "ca_file": str(authority.ca_file)}
"""

import ipaddress
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.harness.processes import Server


class Certificate(NamedTuple):
    cert_file: Path
    key_file: Path


class Authority:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ca_file, self._key_file = self._make(
            "authority", ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        )

    def issue(self, name, hosts=("127.0.0.1", "localhost")):
        """A certificate that serves as a server's and as a client's."""
        extensions = [
            "basicConstraints=critical,CA:FALSE",
            "extendedKeyUsage=serverAuth,clientAuth",
            "subjectAltName=" + ",".join(map(_alternative_name, hosts)),
        ]
        return self._make(name, extensions, "-CA", self.ca_file, "-CAkey", self._key_file)

    def _make(self, name, extensions, *signer):
        made = Certificate(self.folder / f"{name}.pem", self.folder / f"{name}.key")
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-days", "2", "-subj", f"/CN={name}", "-out", made.cert_file, "-keyout", made.key_file, *signer]
        command += [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run(command, check=True, capture_output=True)
        return made


def _alternative_name(host):
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


class TlsProxy(Server):
    """`target` has a `host` and a `port`. `hosts` are the names in the certificate; the default is the proxy's own."""

    def __init__(self, folder, target, authority, *, hosts=None, require_client_certificate=False, **where):
        super().__init__(folder, **where)
        self.target = target
        self.certificate = authority.issue(f"proxy-{self.port}", hosts or (self.host, "localhost"))
        self.client_authority = authority.ca_file if require_client_certificate else ""

    @property
    def url(self):
        return f"https://{self.address}"

    def command(self):
        words = [self.host, self.port, self.target.host, self.target.port, *self.certificate, self.client_authority]
        return [sys.executable, Path(__file__).with_name("tls_main.py"), *map(str, words)]
