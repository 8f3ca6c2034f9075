# Moves each run to its host in the set that the ConfigMap now names. It starts once the hosts' pods have gone.
# List every volume, in order: those of the old set and of the new. This is for going from three hosts to four, or back.
# One node must be able to attach them all.

apiVersion: batch/v1
kind: Job
metadata:
  name: pidd-host-move-runs
spec:
  backoffLimit: 2 # A move that was cut is finished by repeating it.
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: move
          image: pidd-serve:latest
          command: [move-runs, $(PIDD_PEERS), /hosts/0, /hosts/1, /hosts/2, /hosts/3]
          envFrom:
            - configMapRef: { name: pidd-host }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data-0, mountPath: /hosts/0 }
            - { name: data-1, mountPath: /hosts/1 }
            - { name: data-2, mountPath: /hosts/2 }
            - { name: data-3, mountPath: /hosts/3 }
      volumes:
        - { name: data-0, persistentVolumeClaim: { claimName: data-pidd-host-0 } }
        - { name: data-1, persistentVolumeClaim: { claimName: data-pidd-host-1 } }
        - { name: data-2, persistentVolumeClaim: { claimName: data-pidd-host-2 } }
        - { name: data-3, persistentVolumeClaim: { claimName: data-pidd-host-3 } }
