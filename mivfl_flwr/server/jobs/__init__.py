"""What the label holder can ask for. Each job takes its stages through the exchanges."""
