"""The ways to ship the server, each tried with the real tool."""
