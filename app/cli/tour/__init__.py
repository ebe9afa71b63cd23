"""What `caretaker demo` sets up, shows and checks."""
