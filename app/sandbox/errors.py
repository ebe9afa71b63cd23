class SandboxError(Exception):
    """The sandbox cannot run. The message is written for a person and says why."""
