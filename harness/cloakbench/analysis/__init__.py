"""From records to tables, on pandas. Needs no torch."""
