# The real tools that tests/e2e/deploy checks the manifests and compose files with.
name: sbx-server-deploy
channels:
  - conda-forge
  - nodefaults
dependencies:
  - docker-compose=5.5.1
  - etcd=3.4.16
  - kubernetes-client=1.34.3
  - kubernetes-server=1.34.3
