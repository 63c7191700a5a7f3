{{ include "resman.deployment" (list . "worker") }}
      serviceAccountName: {{ include "resman.name" . }}-worker
      # A worker that waited for the migration by itself would count as ready, and replace one that is working.
      initContainers:
        - {{ include "resman.container" (list . "worker") | indent 10 | trim }}
          name: await-migration
          command:
            - sh
            - -c
            - trap exit TERM; until resman manage migrate --check --skip-checks; do echo "Not migrated yet."; sleep 5; done
      containers:
        - {{ include "resman.container" (list . "worker") | indent 10 | trim }}
          name: worker
          args: [worker]
          startupProbe:
            exec: {command: [resman, ping]}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 36
          livenessProbe:
            exec: {command: [resman, ping]}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
