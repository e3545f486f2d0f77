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
      terminationGracePeriodSeconds: 30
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
      containers:
        - name: host
          image: python:3.12-slim  # Any image: its programs are what sandboxes can run.
          command: [/opt/sbx/sbx-server]
          env:
            - name: SBX_HOST_MODE
              value: "1"
            - name: SBX_CAPACITY
              value: "64"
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
      volumes:
        - name: server
          emptyDir: {}
        - name: token
          secret:
            secretName: sbx-token
            defaultMode: 0400
        - name: homes
          emptyDir:
            sizeLimit: 50Gi
