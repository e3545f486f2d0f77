# Pool hosts, each at http://sbx-pool-N.sbx-pool:49983. They take their token from the Secret `sbx-token`.
apiVersion: v1
kind: Service
metadata:
  name: sbx-pool
spec:
  clusterIP: None  # A sandbox lives on one host, so clients address hosts by name.
  selector:
    app.kubernetes.io/name: sbx-pool
  ports:
    - name: http
      port: 49983
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sbx-pool
spec:
  serviceName: sbx-pool
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: sbx-pool
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sbx-pool
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # A Service named `sbx` would otherwise set SBX_PORT.
      terminationGracePeriodSeconds: 30  # A shutdown takes at most 25 s.
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: copy-server
          image: sbx-server
          command: [cp, /usr/local/bin/sbx-server, /opt/sbx/sbx-server]
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: server
              mountPath: /opt/sbx
        - name: make-tmp
          image: sbx-server
          command: [mkdir, -p, -m, "1777", /sbx/tmp, /sbx/var-tmp]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: homes
              mountPath: /sbx
      containers:
        - name: host
          image: python:3.12-slim  # Any image: its programs are what sandboxes can run.
          command: [/opt/sbx/sbx-server]
          env:
            - name: SBX_HOST_MODE
              value: "1"
            # At the memory limit the kernel kills the whole container, so 12 x 512 MiB is three quarters of it.
            - name: SBX_CAPACITY
              value: "12"
            - name: SBX_SANDBOX_DEFAULTS
              value: '{"max_mem_mb":512}'
            # The kernel counts a uid's processes across a node, so each replica has uids of its own.
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: SBX_UID_RANGE
              value: 2$(POD_INDEX)000-2$(POD_INDEX)999
            - name: SBX_TOKEN_FILE
              value: /run/secrets/sbx/token
          ports:
            - name: http
              containerPort: 49983
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]
          readinessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
          livenessProbe:  # Patient, because a restart loses every sandbox of the host.
            httpGet:
              path: /health
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: "2"
              memory: 8Gi
            limits:
              memory: 8Gi
          volumeMounts:
            - name: server
              mountPath: /opt/sbx
              readOnly: true
            - name: token
              mountPath: /run/secrets/sbx
              readOnly: true
            - name: homes
              mountPath: /sbx
            # For `shared_tmp`. The container's own directories are on the node's disk.
            - name: homes
              mountPath: /tmp
              subPath: tmp
            - name: homes
              mountPath: /var/tmp
              subPath: var-tmp
      volumes:
        - name: server
          emptyDir: {}
        - name: token
          secret:
            secretName: sbx-token
            defaultMode: 0400
        - name: homes  # When this is full, writes fail. A full emptyDir would get the pod evicted.
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests:
                    storage: 50Gi
