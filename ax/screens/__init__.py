"""Full-screen parts, on Textual. Only the commands that draw import this."""
