# Each pod is one run, on a volume of its own: pidd-serve-0, pidd-serve-1 and so on. Raise `replicas` for more.
#
#   kubectl create secret generic pidd-serve --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/kubernetes/run.yaml

# Headless, since runs are not interchangeable: a client names one, as in http://pidd-serve-0.pidd-serve:8700.
apiVersion: v1
kind: Service
metadata:
  name: pidd-serve
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: pidd-serve
  ports:
    - name: door
      port: 8700
      targetPort: door
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pidd-serve
spec:
  serviceName: pidd-serve
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: pidd-serve
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pidd-serve
    spec:
      # Keep this above PIDD_DRAIN_TIMEOUT plus twice PIDD_ABORT_TIMEOUT plus 5 s.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      # Or a Service named pidd-... would add PIDD_* variables of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # The default would open the run's files to the group at every start.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: run
          image: pidd-serve:0.1.0 # Built from deploy/Dockerfile, and pushed to your registry.
          args: [supervise, /data/run]
          env:
            - name: PIDD_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - { name: PIDD_DRAIN_TIMEOUT, value: "10" }
            - { name: PIDD_ABORT_TIMEOUT, value: "5" }
            - { name: PIDD_LOG_FORMAT, value: json }
            - { name: PIDD_TOKEN_FILE, value: /tmp/token }
            - { name: TOKEN_SOURCE, value: /secret/token }
            # The pods share one token, so no child may read it: MCP servers and --exec are confined too.
            - { name: PIDD_SANDBOX, value: "on" }
            # Children get /data/run/home. The instance is not confined, so its own HOME is one that they cannot write.
            - { name: HOME, value: /data/run/private }
          ports:
            - name: door
              containerPort: 8700
          # Any connection would wake the run, so the probe reads the record. There is no liveness probe:
          # the supervisor restarts instances, and the container ends if the supervisor does.
          readinessProbe:
            exec:
              command: [pidd-serve, status, /data/run]
            periodSeconds: 30
            timeoutSeconds: 15
          startupProbe:
            tcpSocket:
              port: door
            periodSeconds: 1
            failureThreshold: 60
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: secret, mountPath: /secret, readOnly: true }
      volumes:
        - name: tmp
          emptyDir: {}
        - name: secret
          secret:
            secretName: pidd-serve
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        # One writer. The class must be a block device, never NFS.
        accessModes: [ReadWriteOncePod]
        resources:
          requests:
            storage: 1Gi
