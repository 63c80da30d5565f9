"""Using a trained model: predictions, mastery, live students, saved files and the report."""
