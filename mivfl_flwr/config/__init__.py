"""What users choose: settings, input options and the run config."""
