"""Holds the queries about messages, their deliveries and their history."""
