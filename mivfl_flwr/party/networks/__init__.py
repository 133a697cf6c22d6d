"""What a party does with neural networks, under any method that has them."""
