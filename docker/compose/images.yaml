# A pool whose sandboxes each have their own copy of an image. The engine must be rootful, without userns-remap.
name: sbx-images
services:
  sandbox:
    image: ${SBX_IMAGE:-sbx-images}
    environment:
      SBX_TOKEN: ${SBX_TOKEN:?set it to a random secret}
      SBX_HOST_MODE: "1"
      # 24 x 512 MiB is three quarters of mem_limit. Change the three together.
      SBX_CAPACITY: ${SBX_CAPACITY:-24}
      SBX_SANDBOX_DEFAULTS: '{"max_mem_mb":512}'
    ports:
      - 127.0.0.1:49983:49983
    volumes:
      - data:/sbx  # The store cannot be on the container's overlayfs.
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID,  # As for any pool.
              FSETID, MKNOD, NET_ADMIN, SETFCAP, SYS_ADMIN, SYS_PTRACE]
    # Add no-new-privileges if no sandbox needs sudo or su.
    security_opt:
      - apparmor=unconfined  # The default profile refuses mount.
      - seccomp=unconfined  # The default profile refuses pivot_root. Sandboxes get the server's own filter.
    stop_grace_period: 30s  # A shutdown takes at most 25 s.
    mem_limit: 16g
    pids_limit: 16384
volumes:
  data:
