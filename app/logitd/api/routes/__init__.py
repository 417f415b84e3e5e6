"""HTTP routes. They translate requests and responses, and contain no other logic."""
