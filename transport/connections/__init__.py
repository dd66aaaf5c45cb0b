"""Opens TLS connections and moves frames over them. Links and pairings both run on these."""
