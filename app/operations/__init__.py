"""Work that outlasts a process: stored intent, leadership, and running it to its end."""
