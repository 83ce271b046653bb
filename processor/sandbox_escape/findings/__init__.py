"""Candidate matches to findings: allow entries, severities and merging."""
