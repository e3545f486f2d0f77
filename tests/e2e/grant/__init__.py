"""Grant mode. The tests sign and send with examples/grant_client.py."""
