"""Serve one launch: send the load, time the streams, and store each job."""
