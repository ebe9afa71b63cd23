"""The commands themselves. The parent package holds what they share."""
