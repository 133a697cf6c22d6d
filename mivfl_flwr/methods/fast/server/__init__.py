"""The fast method at the server."""
