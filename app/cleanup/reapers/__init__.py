"""Rules that are kept running, and what is stored about them."""
