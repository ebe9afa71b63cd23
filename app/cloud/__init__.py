"""The cloud accounts that rules can look into. A provider's SDK is imported only when it is configured."""
