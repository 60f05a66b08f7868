"""Work handed to a pool: run a sample of its tasks, and work out when all of them would end."""
