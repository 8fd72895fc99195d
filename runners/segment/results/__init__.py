"""What a run gives: the result, its files and record, its preview and its warnings."""
