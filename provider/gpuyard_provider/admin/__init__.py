"""What the `gpuyard provider` commands do."""
