"""Pairs this host with others, and keeps the links and routes to them."""
