"""The HTTP listener."""

from pydantic import Field

from noemata.config.fields import HttpUrl, PlainName, Section, duration_field
from noemata.support.times import Duration


class ServerConfig(Section):
    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    public_url: HttpUrl | None = None
    """Where people open the pages. Alerts link to it, and with https:// the login cookie is sent over TLS only."""
    session_duration: Duration = duration_field("12h")
    """How long a login lasts."""
    sessions_database: PlainName | None = None
    """The database of the sessions table. The default is the file store's."""
