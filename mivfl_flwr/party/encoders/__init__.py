"""What a party learns from its training rows, to turn any row into inputs."""
