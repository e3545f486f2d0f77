"""Times sbx-server, alone or beside another binary. `bench/run` is the way in."""
