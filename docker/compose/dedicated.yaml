# One sandbox: the container itself.
name: sbx-dedicated
services:
  sandbox:
    image: ${SBX_IMAGE:-sbx-server}
    environment:
      SBX_TOKEN: ${SBX_TOKEN:?set it to a random secret}
    ports:
      - 127.0.0.1:49983:49983
    security_opt:
      - no-new-privileges
    stop_grace_period: 30s  # A shutdown takes at most 25 s.
    mem_limit: 4g
    pids_limit: 4096
