# Two daemons on one PostgreSQL database. It needs the Secret `workerd`: see docs/containers.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: workerd
data:
  workerd.yaml: |
    store: !env DATABASE_URL
    spool: false
    state: /var/lib/workerd/state
    path: [/app]
    discover: [tasks]
    pass_env: [DATABASE_URL]
    pool: {size: !env WORKERS, stop_timeout: 60s}
    log: {format: json}
    metrics: {listen: "0.0.0.0:9939"}
    http: {listen: "0.0.0.0:3939", token_file: /run/secrets/workerd/token}
    outbound: {secret_file: /run/secrets/workerd/callback.secret}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: workerd
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: workerd}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: workerd}
    spec:
      terminationGracePeriodSeconds: 90   # above the preStop pause plus pool.stop_timeout
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 939
        runAsGroup: 939
        fsGroup: 939
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: workerd
          image: registry.example.org/shop-jobs:1   # yours: workerd's image, with the app in /app
          env:
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: workerd, key: DATABASE_URL}
            - {name: WORKERS, value: "4"}
          ports:
            - {name: http, containerPort: 3939}
            - {name: metrics, containerPort: 9939}
          # `status` exits with 0 once the workers serve, and while the store can be read.
          startupProbe:
            exec: {command: [workerd, status]}
            periodSeconds: 3
            timeoutSeconds: 15
            failureThreshold: 40
          readinessProbe:
            exec: {command: [workerd, status]}
            periodSeconds: 15
            timeoutSeconds: 15
          # Not /healthz, which also fails for a database that is down. No restart mends that.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          lifecycle:
            preStop:                      # so that the Service stops sending requests first
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: catalog, mountPath: /etc/workerd, readOnly: true}
            - {name: secrets, mountPath: /run/secrets/workerd, readOnly: true}
            - {name: home, mountPath: /var/lib/workerd}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: catalog
          configMap: {name: workerd}
        - name: secrets
          secret:
            secretName: workerd
            items:
              - {key: token, path: token}
              - {key: callback.secret, path: callback.secret}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: workerd
spec:
  selector: {app.kubernetes.io/name: workerd}
  ports:
    - {name: http, port: 3939, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: workerd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: workerd}
