"""Choosing a provider, without importing the other's SDK."""

from app.cloud.config import CloudConfig
from app.cloud.interface import Cloud
from app.common.problems import StartupError


def connect(config: CloudConfig) -> Cloud:
    try:
        if config.provider == "aws":
            from app.cloud.aws import Aws

            return Aws(config)
        from app.cloud.azure import Azure

        return Azure(config)
    except ModuleNotFoundError as error:
        raise StartupError(
            f"the cloud provider {config.provider} needs {error.name}, which is not installed. "
            f"Install Caretaker with that extra: pip install '.[{config.provider}]' in its source folder."
        ) from error
