"""Every view of a cluster: one survey of the real tables, and what is worked out from it."""
