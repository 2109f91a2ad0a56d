"""Following a submitted job: its status, inputs, log and result."""
