"""The mesh engine: a tracked face moved like a puppet, with no weights but the tracker's."""
