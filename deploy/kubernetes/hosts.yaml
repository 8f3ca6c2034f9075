# A set of hosts, each with a volume of its own. Clients use http://pidd-host:8700.
#
#   kubectl create secret generic pidd-host --from-literal=token="$(openssl rand -hex 32)" \
#       --from-literal=webhook-secret="whsec_$(openssl rand -base64 32)"
#   kubectl create secret generic pidd-host-keys --from-literal=ANTHROPIC_API_KEY=...
#   kubectl apply -f deploy/kubernetes/hosts.yaml
#
# The number of hosts decides where each run lives. Change it only by the steps in docs/containers.md.

apiVersion: v1
kind: ConfigMap
metadata:
  name: pidd-host
data:
  # One for each replica, in order.
  PIDD_PEERS: >-
    http://pidd-host-0.pidd-host-peers:8700,
    http://pidd-host-1.pidd-host-peers:8700,
    http://pidd-host-2.pidd-host-peers:8700
  # Choose a harness here, with PIDD_MODEL or PIDD_APP. With none, runs echo.
  # For webhooks, add PIDD_WEBHOOK. They are signed with the Secret's webhook-secret.
  PIDD_DRAIN_TIMEOUT: "10"
  PIDD_ABORT_TIMEOUT: "5"
  PIDD_LOG_FORMAT: json
  # The hosts share one token, so no child may read it: MCP servers are confined too.
  PIDD_SANDBOX: "on"
---
# Any host passes a request on to the run's owner.
apiVersion: v1
kind: Service
metadata:
  name: pidd-host
spec:
  selector:
    app.kubernetes.io/name: pidd-host
  ports:
    - { name: http, port: 8700, targetPort: http }
---
# The names by which the hosts find each other.
apiVersion: v1
kind: Service
metadata:
  name: pidd-host-peers
spec:
  clusterIP: None
  # Hosts confirm their set before they are ready, and one whose disk is full must still be reached for a DELETE.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: pidd-host
  ports:
    - { name: http, port: 8700, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: pidd-host
spec:
  serviceName: pidd-host-peers
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: pidd-host
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pidd-host
    spec:
      # Keep this above the preStop pause, plus PIDD_DRAIN_TIMEOUT, plus twice PIDD_ABORT_TIMEOUT, plus 10 s.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # Or the Services would add PIDD_* variables of their own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # The default would open the runs' files to the group at every start.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: pidd-host
      containers:
        - name: host
          image: pidd-serve:latest # Built from deploy/Dockerfile, and pushed to your registry.
          args: [host, /data]
          envFrom:
            - configMapRef: { name: pidd-host }
            # Providers' keys. The commands that a model runs do not get them.
            - secretRef: { name: pidd-host-keys, optional: true }
          env:
            - name: PIDD_INDEX
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - { name: PIDD_TOKEN_FILE, value: /tmp/token }
            - { name: TOKEN_SOURCE, value: /secret/token }
            - { name: PIDD_WEBHOOK_SECRET_FILE, value: /secret/webhook-secret }
          ports:
            - { name: http, containerPort: 8700 }
          # The port is open while the app is imported, but nothing answers until it has loaded.
          startupProbe:
            httpGet: { path: /, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          # 503 if the app cannot be imported, or the disk is full. It does not depend on any peer.
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # Only a host that has hung. A restart would not mend a full disk.
          livenessProbe:
            httpGet: { path: /, port: http }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending clients here.
            preStop:
              exec:
                command: [sleep, "5"]
          # --max-live follows the memory limit.
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: home, mountPath: /home/pidd }
            - { name: secret, mountPath: /secret, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: home, emptyDir: {} }
        - name: secret
          secret:
            secretName: pidd-host
            defaultMode: 288 # 0440, for the fsGroup alone.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        # A host's lock holds on one machine only, so the volume must keep a second pod out.
        # The class must be a CSI block device, never NFS.
        accessModes: [ReadWriteOncePod]
        resources:
          requests:
            storage: 10Gi
---
# A host's runs wait while it is down, so node upgrades take one host at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pidd-host
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: pidd-host
---
# Agents' commands share their pod's network, so this is also all that they can reach.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pidd-host
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: pidd-host
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: pidd-host
        # Label your backend, ingress controller and Prometheus so, in any namespace.
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              pidd-host-client: "true"
      ports:
        - { port: 8700, protocol: TCP }
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: pidd-host
      ports:
        - { port: 8700, protocol: TCP }
    # DNS. A node-local cache needs a rule of its own.
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
      ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    # HTTPS to public addresses, for providers. Add a rule for each private service or webhook that the app calls.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
      ports:
        - { port: 443, protocol: TCP }
