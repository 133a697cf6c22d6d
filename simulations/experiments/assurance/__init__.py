"""What a lender would check: privacy, adverse reasons, absent rows and faithfulness."""
