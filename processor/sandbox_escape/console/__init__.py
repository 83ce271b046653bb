"""Failure groups, the REST API and the web pages. Imported only under --admin-listen."""
