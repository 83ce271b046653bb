"""A team's own rules: their schema, loading, compiling and watching."""
