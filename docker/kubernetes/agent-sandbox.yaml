# A dedicated-mode sandbox for kubernetes-sigs/agent-sandbox, with no root and no capabilities.
apiVersion: extensions.agents.x-k8s.io/v1beta1
kind: SandboxTemplate
metadata:
  name: sbx-dedicated
spec:
  service: true  # The DNS name by which the router finds a sandbox.
  podTemplate:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30  # A shutdown takes at most 25 s.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: copy-server
          image: sbx-server
          command: [cp, /usr/local/bin/sbx-server, /opt/sbx/sbx-server]
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: server
              mountPath: /opt/sbx
      containers:
        - name: sandbox
          image: python:3.12-slim  # Any image.
          command: [/opt/sbx/sbx-server]
          workingDir: /workspace
          env:
            - name: HOME
              value: /workspace
            - name: SBX_PORT  # The router's default, and the only one that its sample NetworkPolicy reaches.
              value: "8888"
            - name: SBX_TOKEN
              valueFrom:
                secretKeyRef:
                  name: sbx-dedicated-token
                  key: token
          ports:
            - name: http
              containerPort: 8888
          securityContext: *unprivileged
          readinessProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 1
          volumeMounts:
            - name: server
              mountPath: /opt/sbx
              readOnly: true
            - name: workspace
              mountPath: /workspace
      volumes:
        - name: server
          emptyDir: {}
        - name: workspace
          emptyDir: {}
