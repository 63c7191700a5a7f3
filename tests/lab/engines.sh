# shellcheck shell=bash
# Further Docker engines for the lab. Each has a network namespace of its own, linked to the lab's, so that it
# reaches the registry and leaves the first engine's bridge and firewall alone. It listens on a socket and on TLS.

engine_select() { # NAME: point the lab's own variables, and so start, stop and docker, at that engine
  [[ $1 =~ ^[a-z0-9][a-z0-9-]{0,19}$ ]] || { echo "lab: an engine's name is 1 to 20 of a-z, 0-9 and -" >&2; exit 2; }
  MAIN_LAB=$LAB MAIN_NETNS=$NETNS
  LAB=$LAB/engines/$1 NETNS=$NETNS-$1
  DOCKER_HOST=unix://$LAB/docker.sock
}

engine_network() {
  local slot
  ip netns add "$NETNS"
  # Making the link claims the slot, so engines that start at the same moment get different addresses.
  for slot in $(seq 1 15) none; do
    [[ $slot != none ]] || { echo "lab: no address is free for another engine" >&2; exit 1; }
    ip -n "$MAIN_NETNS" link add "engine$slot" type veth peer name uplink netns "$NETNS" 2>/dev/null && break
  done
  ip -n "$MAIN_NETNS" addr add "10.213.$slot.1/30" dev "engine$slot"
  ip -n "$MAIN_NETNS" link set "engine$slot" up
  ip -n "$NETNS" addr add "10.213.$slot.2/30" dev uplink
  ip -n "$NETNS" link set uplink up && ip -n "$NETNS" link set lo up
  ip -n "$NETNS" route add 10.213.0.0/16 via "10.213.$slot.1"
  echo "10.213.$slot.2" >"$LAB/address"
}

engine_certificates() { # ADDRESS
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30) pki=$LAB/pki
  local signed=(-CA "$pki/ca.pem" -CAkey "$pki/ca-key.pem" -addext basicConstraints=CA:FALSE)
  "${new[@]}" -subj /CN=lab-ca -addext keyUsage=keyCertSign -keyout "$pki/ca-key.pem" -out "$pki/ca.pem"
  "${new[@]}" -subj /CN=engine "${signed[@]}" -addext "subjectAltName=IP:$1" \
    -keyout "$pki/server-key.pem" -out "$pki/server.pem"
  "${new[@]}" -subj /CN=client "${signed[@]}" -keyout "$pki/key.pem" -out "$pki/cert.pem"
}

engine_create() {
  mkdir -p "$LAB"/{log,pid,pki}
  engine_network
  engine_certificates "$(<"$LAB/address")" 2>"$LAB/log/openssl.log"
  printf 'version = 2\nroot = "%s"\nstate = "%s"\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' \
    "$LAB/containerd" "$LAB/containerd-state" >"$LAB/containerd.toml"
  # Before version 23 an engine's ID comes from a key in /etc/docker, which every engine of the machine would share.
  if [[ $(dockerd --version) == "Docker version 20."* ]]; then
    echo "{\"deprecated-key-path\": \"$LAB/key.json\"}"
  else
    echo '{}'
  fi >"$LAB/daemon.json"
  start containerd containerd --config "$LAB/containerd.toml" --address "$LAB/containerd.sock"
  await containerd ctr -a "$LAB/containerd.sock" version
}

engine_start() {
  [[ -e /run/netns/$MAIN_NETNS ]] || { echo "lab: not running; start it with \"$0 up\"" >&2; exit 1; }
  [[ -d $LAB ]] || engine_create
  local address; address=$(<"$LAB/address")
  if ! docker version >/dev/null 2>&1; then
    start dockerd env PATH="$MAIN_LAB/bin:$PATH" dockerd -H "$DOCKER_HOST" -H "tcp://$address:2376" --tlsverify \
      --tlscacert "$LAB/pki/ca.pem" --tlscert "$LAB/pki/server.pem" --tlskey "$LAB/pki/server-key.pem" \
      --config-file "$LAB/daemon.json" --containerd "$LAB/containerd.sock" --data-root "$LAB/docker" \
      --exec-root "$LAB/exec" --pidfile "$LAB/docker.pid" --oom-score-adjust 0 --shutdown-timeout 2 \
      --bip 10.214.0.1/20 --default-address-pool base=10.214.64.0/18,size=26 --insecure-registry "$NODE_IP:5000"
    await dockerd docker info
  fi
  docker image inspect busybox:lab >/dev/null 2>&1 ||
    docker -H "unix://$MAIN_LAB/docker.sock" save busybox:lab | docker load >/dev/null
  echo "export DOCKER_HOST=$DOCKER_HOST LAB_NODE_IP=$address LAB_HOST_IP=$HOST_IP LAB_CERT_PATH=$LAB/pki"
}

engine_halt() {
  stop dockerd || return 0
  await "the end of dockerd" test ! -e "$LAB/docker.pid"
}

engine_up() { engine_select "$1"; engine_start; }
engine_stop() { engine_select "$1"; engine_halt; }
engine_restart() { engine_select "$1"; engine_halt; engine_start; }

engine_down() {
  engine_select "$1"
  set +e
  if [[ -e /run/netns/$NETNS ]]; then
    docker ps -aq 2>/dev/null | xargs -r docker rm -f >/dev/null
    (engine_halt)
    ip netns pids "$NETNS" | xargs -r kill -9 # whatever was started inside the namespace
    ip -n "$NETNS" link del uplink; ip netns del "$NETNS"
  fi
  erase "$LAB"
}
