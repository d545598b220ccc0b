"""The implementations of requests, each of which runs in a worker process."""
