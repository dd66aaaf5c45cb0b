"""Keys, key files, signed records, certificates and the pairing exchange. No network. Private to ax."""
