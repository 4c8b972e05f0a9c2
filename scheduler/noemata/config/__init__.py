"""`noemata.json` and the environment."""

from noemata.config.loading import load_config
from noemata.config.model import Config

__all__ = ["Config", "load_config"]
