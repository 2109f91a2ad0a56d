"""Which of the client's files a job gets."""
