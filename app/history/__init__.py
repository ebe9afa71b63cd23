"""What was removed, and the saved copies that let it be restored."""
