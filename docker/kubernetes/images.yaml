# Pool hosts that give image sandboxes, each at http://sbx-images-N.sbx-images:49983. They take their token
# from the Secret `sbx-token`, and need a namespace with the `privileged` Pod Security Standard.
apiVersion: v1
kind: Service
metadata:
  name: sbx-images
spec:
  clusterIP: None  # A sandbox lives on one host, so clients address hosts by name.
  selector:
    app.kubernetes.io/name: sbx-images
  ports:
    - name: http
      port: 49983
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sbx-images
spec:
  serviceName: sbx-images
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: sbx-images
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sbx-images
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # A Service named `sbx` would otherwise set SBX_PORT.
      terminationGracePeriodSeconds: 30  # A shutdown takes at most 25 s.
      containers:
        - name: host
          image: sbx-images  # From Dockerfile.images.
          command: [/usr/local/bin/sbx-server]
          env:
            - name: SBX_HOST_MODE
              value: "1"
            # At the memory limit the kernel kills the whole container, so 12 x 512 MiB is three quarters of it.
            - name: SBX_CAPACITY
              value: "12"
            - name: SBX_SANDBOX_DEFAULTS
              value: '{"max_mem_mb":512}'
            # The kernel keeps its counts for a uid across a node, so each replica has uids of its own.
            - name: POD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: SBX_UID_RANGE
              value: 3$(POD_INDEX)000-3$(POD_INDEX)999
            - name: SBX_IMAGE_ID_RANGE  # Enough for 150 sandboxes, on up to 100 replicas.
              value: 1$(POD_INDEX)0000000-1$(POD_INDEX)9999999
            - name: SBX_TOKEN_FILE
              value: /run/secrets/sbx/token
          ports:
            - name: http
              containerPort: 49983
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: true  # Make it false if no sandbox needs sudo or su.
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID,  # As for any pool.
                    FSETID, MKNOD, NET_ADMIN, SETFCAP, SYS_ADMIN, SYS_PTRACE]
            appArmorProfile:
              type: Unconfined  # The default profile refuses mount.
            seccompProfile:
              type: Unconfined  # The default profile refuses pivot_root. Sandboxes get the server's own filter.
          readinessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
          startupProbe:  # After a crash, the server first deletes what the sandboxes had written.
            httpGet:
              path: /health
              port: http
            periodSeconds: 2
            failureThreshold: 300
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
            - name: token
              mountPath: /run/secrets/sbx
              readOnly: true
            - name: data
              mountPath: /sbx
      volumes:
        - name: token
          secret:
            secretName: sbx-token
            defaultMode: 0400
  volumeClaimTemplates:  # The images, which outlive the pod, and whatever sandboxes write.
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 200Gi
