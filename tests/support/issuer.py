"""A stand-in for an OIDC issuer, on loopback: discovery, a JWKS, and tokens shaped like Keycloak's."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


class Issuer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Documents)
        self.url = f"http://127.0.0.1:{self.server_port}/realms/team"
        self.keys, self.asked, self.is_away = {}, [], False
        self.seconds = 0.0  # the clock of resman's cache
        self.add_key("first")

    def add_key(self, name, algorithm="ES256"):
        key = rsa.generate_private_key(65537, 2048) if algorithm == "RS256" else ec.generate_private_key(ec.SECP256R1())
        self.keys[name] = key, algorithm

    def jwks(self):
        public = [
            {**jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True), "kid": name}
            for name, (key, algorithm) in self.keys.items()
        ]
        return {"keys": [{"kty": "unheard-of", "kid": "odd"}, *public]}

    def token(self, key="first", kid=None, **overrides):
        now = int(time.time())
        usual = {"iss": self.url, "aud": "resman", "sub": "1", "preferred_username": "submitter", "iat": now}
        payload = {name: value for name, value in {**usual, "exp": now + 600, **overrides}.items() if value is not None}
        return jwt.encode(payload, *self.keys[key], headers={"kid": kid or key})


class Documents(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.asked.append(name := self.path.rpartition("/")[2])
        discovery = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/certs"}
        self.send_response(502 if issuer.is_away else 200)
        self.end_headers()
        self.wfile.write(json.dumps(issuer.jwks() if name == "certs" else discovery).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving_issuer():
    with Issuer() as issuer:
        Thread(target=issuer.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield issuer
        finally:
            issuer.shutdown()
