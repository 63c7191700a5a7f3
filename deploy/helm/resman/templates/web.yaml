{{ include "resman.deployment" (list . "web") }}
      containers:
        - {{ include "resman.container" (list . "web") | indent 10 | trim }}
          name: web
          args: [web, --host, 0.0.0.0, --port, "8000"]
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          {{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
          # Requests keep coming until every proxy has heard that the Pod is going.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
