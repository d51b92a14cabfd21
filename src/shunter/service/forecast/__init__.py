"""When jobs should start and finish, found by running the simulator forward from the live state."""
