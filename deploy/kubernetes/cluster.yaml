# A scheduler and its workers. The two secrets are yours to create: see docs/clusters.md.
# Every connection needs the TLS certificate, and only cellpost's own pods may open one.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cellpost-dask
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__DEFAULT_SCHEME: tls
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /tls/tls.key
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cellpost
spec:
  podSelector:
    matchLabels: { app: cellpost }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app: cellpost }
---
apiVersion: v1
kind: Service
metadata:
  name: cellpost-scheduler
spec:
  type: ClusterIP
  selector: { app: cellpost, role: scheduler }
  ports:
    - port: 8786
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cellpost-scheduler
spec:
  replicas: 1
  selector:
    matchLabels: { app: cellpost, role: scheduler }
  template:
    metadata:
      labels: { app: cellpost, role: scheduler }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      volumes:
        - { name: tls, secret: { secretName: cellpost-tls } }
      containers:
        - name: scheduler
          image: cellpost
          args: [dask, scheduler, --protocol, tls, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
          envFrom:
            - configMapRef: { name: cellpost-dask }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
          resources:
            requests: { cpu: "1", memory: 2Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cellpost-worker
spec:
  replicas: 8
  selector:
    matchLabels: { app: cellpost, role: worker }
  template:
    metadata:
      labels: { app: cellpost, role: worker }
    spec:
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      volumes:
        - { name: tls, secret: { secretName: cellpost-tls } }
      containers:
        - name: worker
          image: cellpost
          args: [dask, worker, "tls://cellpost-scheduler:8786", --nthreads, "1", --memory-limit, 4GiB, --no-dashboard]
          envFrom:
            - configMapRef: { name: cellpost-dask }
            - secretRef: { name: cellpost-store }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
