"""Bytes between hosts: frames, TLS links, dialling, backoff and mDNS. No mailboxes, no SQL. Private to ax."""
