# Behind sidecars, repeat their allow entries here: a span that they left clean is scanned again.
version: 1
rules: []
allow: []
