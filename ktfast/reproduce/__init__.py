"""The two papers' experiments: `plan` lists the runs, `runner` makes them, `tables` reports."""
