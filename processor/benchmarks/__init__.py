"""`make bench`. docs/performance.md has the method. Not part of the installed package."""
