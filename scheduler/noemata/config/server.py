"""The HTTP listener."""

from pydantic import Field

from noemata.config.fields import PlainName, Section


class ServerConfig(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    sessions_database: PlainName | None = None
    """The database of the sessions table. The default is the file store's."""
