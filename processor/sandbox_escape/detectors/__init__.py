"""Each detector returns the candidate matches of one kind of rule."""
