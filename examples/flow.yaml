# Fills a volume, serves it, fetches from the server once that is healthy, and passes a result on.
version: "0.1"
type: container
global:
  variables:
    IMAGE: busybox:1.37
ops:
  - type: container/create-volume
    id: make-site
    args: {name: site}

  - type: container/run
    id: fill
    args:
      image: "%%global.variables.IMAGE%%"
      cmd: echo "the answer is $((6 * 7))" | tee /site/index.html
      volumes: [{name: site, dest: /site}]

  - type: container/run
    id: server
    args:
      image: "%%global.variables.IMAGE%%"
      cmd: trap exit TERM; httpd -f -p 8080 -h /site & wait
      volumes: [{name: site, dest: /site}]
      expose:
        - port: 8080
          health_checks:
            - {type: http, path: /, method: GET, expected_status: 200, continuous: false}
    # It starts first, and is stopped when the client ends.
    execution: {group: serve, depends_on: [client], stop_if_dependent_stops: true}

  - type: container/run
    id: client
    args:
      image: "%%global.variables.IMAGE%%"
      cmd: [wget, -q, -O-, "http://server:8080/"]
    results:
      answer: (?<=answer is )\d+
    execution: {group: serve}

  - type: container/run
    id: report
    args:
      image: "%%global.variables.IMAGE%%"
      cmd: [echo, "the client found %%ops.client.results.answer%%"]
