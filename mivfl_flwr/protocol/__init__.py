"""What crosses between the server and the parties, and how."""
