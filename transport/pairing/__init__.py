"""Makes two hosts trust each other by means of a short code that a person carries between them."""
