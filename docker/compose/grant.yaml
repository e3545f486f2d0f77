# Signed one-shot runs. Attach the backend to the `sandbox` network; it reaches http://sandbox:8090.
name: sbx-grant
services:
  sandbox:
    image: ${SBX_IMAGE:-sbx-server}
    environment:
      SANDBOX_AUTH_SECRET: ${SANDBOX_AUTH_SECRET:?set it to the secret that the backend signs with}
      SANDBOX_AUTH_SECRET_PREVIOUS: ${SANDBOX_AUTH_SECRET_PREVIOUS:-}
      SANDBOX_BASE_WORKDIR: /tmp/sandbox-work
    user: "65534:65534"
    networks: [sandbox]
    read_only: true
    tmpfs:
      - /tmp:size=256m,mode=1777,exec
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges
    mem_limit: 1g
    cpus: 2
    pids_limit: 512
    restart: unless-stopped
networks:
  sandbox:
    name: sandbox
    internal: true  # No route out, and no published port.
