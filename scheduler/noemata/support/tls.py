"""A TLS client's settings."""

import ssl
from pathlib import Path

from noemata.support.errors import UsageError


def client_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None, at: str = "") -> ssl.SSLContext:
    """`at` starts the name of a field in an error."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UsageError(f"{at}ca_file: cannot load {ca_file}: {error}") from None
    try:
        if cert_file:
            # Without a password, OpenSSL would ask the terminal for one.
            context.load_cert_chain(cert_file, key_file, password="")
    except OSError as error:
        raise UsageError(f"{at}cert_file: cannot load {cert_file} with an unencrypted key: {error}") from None
    return context
