"""The server's heads, and its stages of training and explaining with them."""
