"""Lets hosts find each other on the LAN, and decides when this host may be found."""
