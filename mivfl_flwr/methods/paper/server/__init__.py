"""The paper method at the server."""
