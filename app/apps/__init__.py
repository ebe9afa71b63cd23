"""The live view of applications and tenants, answered from the cache."""
