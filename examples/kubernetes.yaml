# One server with its models on a volume. See docs/containers.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: antiphon-models
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: antiphon
spec:
  strategy:
    type: Recreate # the volume serves one node at a time
  selector:
    matchLabels:
      app: antiphon
  template:
    metadata:
      labels:
        app: antiphon
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 50 # --drain-seconds, and the 15 s that may follow
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: antiphon
          image: antiphon # replace it with the name under which you pushed the image
          args: [serve, --log-format, json]
          env:
            - name: ANTIPHON_API_KEY
              valueFrom:
                secretKeyRef:
                  name: antiphon
                  key: api-key
          ports:
            - name: http
              containerPort: 8000
          resources:
            limits: # the server sizes its threads and its cache by these
              cpu: "2"
              memory: 4Gi
          startupProbe: # the first start downloads the models
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe: # there is no liveness probe, as a server whose engine is stuck exits
            httpGet: { path: /health, port: http }
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: models, mountPath: /data }
            - { name: uploads, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: antiphon-models
        - name: uploads
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: antiphon
spec:
  selector:
    app: antiphon
  ports:
    - port: 8000
      targetPort: http
