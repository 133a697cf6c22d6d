"""The scorecard at the server."""
