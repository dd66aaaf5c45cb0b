"""Ways to a peer besides a direct link: a carrier, or a hub. Each holds sealed parcels, and is not trusted.

`interface` is all that a route has to do. `dispatch` and `collecting` do the rest, the same for each.
"""
