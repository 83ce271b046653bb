"""The HTTP layer: the route table, pages, forms and the API."""
