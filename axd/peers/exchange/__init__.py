"""What two daemons say over a link: the outbox offers records, and the intake takes them."""
