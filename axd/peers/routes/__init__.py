"""Reaches peers that have no direct link, by a carrier or a hub. Neither is trusted: parcels are sealed.

`interface` says all that a route has to do. `route_outbox` and `collecting` do the rest, in the same way for
both kinds.
"""
