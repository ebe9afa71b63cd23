"""The configuration file: its model, its reader, and its schema for editors."""

from app.config.loading import ConfigError, check_config, load_config
from app.config.model import Config

__all__ = ["Config", "ConfigError", "check_config", "load_config"]
