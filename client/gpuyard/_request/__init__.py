"""What a user asks for: a job's settings, checked."""
