"""A scripted agent and a small backend, for `sandbox-escape demo`."""
