# The agent shares the pod's network, so it can reach Postgres's port. It has no credentials for it:
# only the rowgate container mounts them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support-bot
spec:
  replicas: 2
  selector:
    matchLabels: { app: support-bot }
  template:
    metadata:
      labels: { app: support-bot }
    spec:
      # Either of these would let the agent read the database's secret.
      automountServiceAccountToken: false
      shareProcessNamespace: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: rowgate
          image: rowgate
          # A sidecar, from Kubernetes 1.29: it is ready before the agent starts, and stops after it.
          restartPolicy: Always
          ports:
            - { name: health, containerPort: 9090 }
          startupProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { path: /readyz, port: health }
          livenessProbe:
            httpGet: { path: /livez, port: health }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { cpu: "1", memory: 256Mi }
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/rowgate, readOnly: true }
            - { name: database, mountPath: /secrets/database, readOnly: true }
            - { name: server-certificate, mountPath: /secrets/tls, readOnly: true }
            - { name: state, mountPath: /var/lib/rowgate }
      containers:
        - name: agent
          image: agent
          env:
            - name: DATABASE_URL
              value: "postgresql://support-bot@127.0.0.1:6432/shop?sslmode=verify-full\
                &sslrootcert=/tls/ca.crt&sslcert=/tls/tls.crt&sslkey=/tls/tls.key"
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsUser: 10001
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: agent-certificate, mountPath: /tls, readOnly: true }
      volumes:
        - name: config
          configMap: { name: rowgate }
        - name: database
          secret: { secretName: rowgate-database, defaultMode: 0440 }
        - name: server-certificate
          secret: { secretName: rowgate-server, defaultMode: 0440 }
        - name: agent-certificate
          # libpq accepts a key that its group can read only if root owns it, as here.
          secret: { secretName: support-bot, defaultMode: 0440 }
        - name: state
          emptyDir: { sizeLimit: 64Mi }
