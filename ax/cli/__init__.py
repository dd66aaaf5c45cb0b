"""The `ax` command. Each command parses, makes its request and renders the answer: it holds no rule."""
