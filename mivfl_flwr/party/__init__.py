"""What a party runs. Nothing here imports the server's code."""
