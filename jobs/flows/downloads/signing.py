"""Signs a GET for S3, by AWS Signature Version 4."""

import hashlib
import hmac
from datetime import datetime
from urllib.parse import quote, unquote

import httpx

ALGORITHM = "AWS4-HMAC-SHA256"
EMPTY_BODY = hashlib.sha256().hexdigest()


def signed_headers(url: httpx.URL, now: datetime, *, region: str, key_id: str, secret: str) -> dict[str, str]:
    """`now` is in UTC."""
    moment, scope = f"{now:%Y%m%dT%H%M%SZ}", f"{now:%Y%m%d}/{region}/s3/aws4_request"
    added = {"x-amz-content-sha256": EMPTY_BODY, "x-amz-date": moment}
    headers = {"host": url.netloc.decode(), **added}
    names = ";".join(headers)
    parameters = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in url.params.multi_items())
    request = [
        "GET",
        quote(unquote(url.raw_path.decode().partition("?")[0])),
        "&".join(f"{name}={value}" for name, value in parameters),
        "".join(f"{name}:{value}\n" for name, value in headers.items()),
        names,
        EMPTY_BODY,
    ]
    statement = [ALGORITHM, moment, scope, hashlib.sha256("\n".join(request).encode()).hexdigest()]
    signature = f"AWS4{secret}".encode()
    for text in (*scope.split("/"), "\n".join(statement)):  # each part of the scope derives the next key
        signature = hmac.digest(signature, text.encode(), "sha256")
    authorization = f"{ALGORITHM} Credential={key_id}/{scope},SignedHeaders={names},Signature={signature.hex()}"
    return {**added, "Authorization": authorization}
