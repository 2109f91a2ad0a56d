"""The runtime of one host: Docker, or Podman through Docker's API."""
