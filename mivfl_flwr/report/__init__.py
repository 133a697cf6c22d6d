"""What people read of a run: report.html, plots, and the words that they share."""
