# Many sandboxes in one container, each with its own uid, home and Landlock domain.
name: sbx-pool
services:
  sandbox:
    image: ${SBX_IMAGE:-sbx-server}
    environment:
      SBX_TOKEN: ${SBX_TOKEN:?set it to a random secret}
      SBX_HOST_MODE: "1"
      # 24 x 512 MiB is three quarters of mem_limit. Change the three together.
      SBX_CAPACITY: ${SBX_CAPACITY:-24}
      SBX_SANDBOX_DEFAULTS: '{"max_mem_mb":512}'
    ports:
      - 127.0.0.1:49983:49983
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]
    security_opt:
      - no-new-privileges
    stop_grace_period: 30s  # A shutdown takes at most 25 s.
    mem_limit: 16g
    pids_limit: 16384
