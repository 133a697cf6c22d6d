"""What the label holder runs. Nothing here knows of Flower, or imports a party's code."""
