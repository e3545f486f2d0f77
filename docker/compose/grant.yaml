# Signed one-shot runs. Attach the backend to the `sandbox` network; it reaches http://sandbox:8090.
name: sbx-grant
services:
  sandbox:
    image: ${SBX_IMAGE:-sbx-server}
    environment:
      SANDBOX_AUTH_SECRET: ${SANDBOX_AUTH_SECRET:?set it to the secret that the backend signs with}
      SANDBOX_AUTH_SECRET_PREVIOUS: ${SANDBOX_AUTH_SECRET_PREVIOUS:-}
      SANDBOX_BASE_WORKDIR: /tmp/sandbox-work
    # The kernel counts a uid's tasks across containers, so give each server on a host a uid that nothing else has.
    user: "${SBX_UID:-60998}:${SBX_UID:-60998}"
    networks: [sandbox]
    read_only: true
    tmpfs:
      - /tmp:size=256m,mode=1777,exec
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges
    mem_limit: 1g
    cpus: 2
    pids_limit: 1200  # Above what `nproc` lets the 8 slots reach, so that it stops a fork bomb first.
    stop_grace_period: 30s
    restart: unless-stopped
networks:
  sandbox:
    name: sandbox
    internal: true  # No route out, and no published port.
