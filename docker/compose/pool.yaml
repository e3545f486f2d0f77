# Many sandboxes in one container, each with its own uid, home and Landlock domain.
name: sbx-pool
services:
  sandbox:
    image: ${SBX_IMAGE:-sbx-server}
    environment:
      SBX_TOKEN: ${SBX_TOKEN:?set it to a random secret}
      SBX_HOST_MODE: "1"
      SBX_CAPACITY: ${SBX_CAPACITY:-64}
    ports:
      - 127.0.0.1:49983:49983
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]
    security_opt:
      - no-new-privileges
    mem_limit: 16g
    pids_limit: 16384
