# One run. A retry resumes where the last attempt stopped; bad input (exit status 2) is not retried.
apiVersion: batch/v1
kind: Job
metadata:
  name: cellpost-quantify
spec:
  backoffLimit: 4
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: { operator: In, values: [2] }
  template:
    metadata:
      labels: { app: cellpost, role: client }
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true }
      volumes:
        - { name: tls, secret: { secretName: cellpost-tls } }
      containers:
        - name: client
          image: cellpost
          args:
            - cellpost
            - quantify
            - s3://BUCKET/region_0
            - --codebook=s3://BUCKET/codebook.csv
            - --output=s3://BUCKET/result
            - --scheduler=tls://cellpost-scheduler:8786
          envFrom:
            - configMapRef: { name: cellpost-dask }
            - secretRef: { name: cellpost-store }
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
          resources:
            requests: { cpu: "1", memory: 2Gi }
