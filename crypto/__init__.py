"""Provides keys, signed records, certificates and the pairing exchange. It does no networking.

This package is private to ax.
"""
