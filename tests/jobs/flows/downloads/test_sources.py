"""What lands in a volume, from a stand-in for each kind of server."""

import hashlib
from datetime import UTC, datetime
from ipaddress import ip_network
from threading import Event

import httpx
import pytest

from jobs.flows.downloads import remote
from jobs.flows.downloads.remote import DownloadError
from jobs.flows.downloads.signing import signed_headers

IAM = {"REGION": "eu-west-1", "ACCESS_KEY_ID": "KEY", "SECRET_ACCESS_KEY": "hunter2"}
FOLDER = {"a": b"1", "empty": b"", "sub/b & c+d%.bin": b"\0\xff", "sub/日本語": b"3", "z": b"4"}
BIG = bytes(range(256)) * 1000


@pytest.mark.parametrize(
    ("bucket", "url"),
    [
        ("/bucket/", "s3://bucket/models"),
        ("/bucket/", "s3://bucket/models/"),
        ("/bucket/", "{hub}/bucket/models"),
        ("/", "{hub}/models"),
    ],
)
def test_a_folder_is_listed_page_by_page(store, hub, bucket, url):
    hub.bucket = bucket
    hub.files = {f"{bucket}models/{name}": data for name, data in FOLDER.items()}
    hub.files |= {f"{bucket}models/sub/": b"", f"{bucket}models-old/x": b"not in it"}
    assert store.files_of({"url": url.format(hub=hub.url)}) == FOLDER


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_named_files_need_no_listing(store, hub, honours_ranges):
    hub.files, hub.honours_ranges = {f"/site/{name}": data for name, data in FOLDER.items()}, honours_ranges
    files = ["empty", "sub/b & c+d%.bin"]
    assert store.files_of({"url": f"{hub.url}/site", "files": files}) == {name: FOLDER[name] for name in files}
    assert not any(request.query for request in hub.requests)


@pytest.mark.parametrize("url", ["s3://bucket/one.bin", "{hub}/bucket/one.bin", "{hub}/bucket/one.bin?signature=s"])
def test_a_url_may_name_one_file(store, hub, url):
    hub.files = {"/bucket/one.bin": b"1"}
    assert store.files_of({"url": url.format(hub=hub.url)}) == {"one.bin": b"1"}
    assert hub.requests[-1].query == ({"signature": "s"} if "?" in url else {})


def test_buckets_merge_and_the_later_wins(store, hub):
    hub.files = {"/bucket/x/a": b"old", "/bucket/x/b": b"b", "/site/a": b"new"}
    buckets = [{"url": "s3://bucket/x"}, {"url": f"{hub.url}/site", "files": ["a"]}]
    assert store.files_of({"buckets": buckets}) == {"a": b"new", "b": b"b"}


@pytest.mark.parametrize(
    ("query", "signature"),
    [
        ("lifecycle", "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543"),
        ("max-keys=2&prefix=J", "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"),
    ],
)
def test_signatures_match_the_examples_that_aws_publishes(query, signature):
    headers = signed_headers(
        httpx.URL(f"https://examplebucket.s3.amazonaws.com/?{query}"),
        datetime(2013, 5, 24, tzinfo=UTC),
        region="us-east-1",
        key_id="AKIAIOSFODNN7EXAMPLE",
        secret="wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
    )
    assert headers["Authorization"].endswith(f"Signature={signature}")


def test_requests_are_signed_for_the_region_that_the_bucket_names(store, hub):
    def judge(request):
        if "/eu-north-1/s3/" not in request.headers["Authorization"]:
            return 301, {"x-amz-bucket-region": "eu-north-1"}
        return None

    hub.files, hub.judge = {"/bucket/x/a": b"1"}, judge
    assert store.files_of({"url": "s3://bucket/x", "IAM": IAM}) == {"a": b"1"}
    assert "Credential=KEY/" in hub.requests[-1].headers["Authorization"]
    assert not any("hunter2" in str(request) + str(request.headers) for request in hub.requests)


def test_a_redirect_passes_the_guard_too(store, hub, other_hub):
    hub.judge = lambda request: (302, {"Location": other_hub.url})
    with pytest.raises(DownloadError, match="neither a public address"):
        store.fetch({"url": "s3://bucket"})
    assert not other_hub.requests


def test_a_hub_token_does_not_follow_a_redirect_elsewhere(store, hub, other_hub, settings):
    settings.RESMAN_OUTBOUND_ALLOWED_NETWORKS = [ip_network("127.0.0.1"), ip_network("127.0.0.2")]
    hub.add_model("org/model", {"config.json": b"{}", "sub/weights": BIG, "unwanted": b"x"}, revision="refs/pr/1")
    other_hub.files = {"/blob": BIG}
    hub.judge = lambda request: (302, {"Location": f"{other_hub.url}/blob"}) if "weights" in request.path else None
    resource = {"type": "HF", "repo": "org/model", "revision": "refs/pr/1", "accessToken": "hunter2"}
    files = store.files_of(resource | {"files": ["config.json", "sub/weights"]})
    assert files == {"config.json": b"{}", "sub/weights": BIG}
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer hunter2"}
    assert [request.headers["Authorization"] for request in other_hub.requests] == [None]
    assert len(store.files_of(resource)) == 3
    with pytest.raises(DownloadError, match="org/model has no file 'absent' at refs/pr/1"):
        store.fetch(resource | {"files": ["absent"]})


@pytest.mark.parametrize(
    ("model", "repository", "tag"), [("tiny", "library/tiny", "latest"), ("me/m:1b", "me/m", "1b")]
)
def test_an_ollama_model_lands_where_ollama_looks(store, hub, model, repository, tag):
    hub.add_ollama_model(repository, tag, b"{}", BIG)
    assert store.files_of({"type": "Ollama", "model": model}) == {
        f"manifests/registry.ollama.ai/{repository}/{tag}": hub.files[f"/v2/{repository}/manifests/{tag}"],
        **{f"blobs/sha256-{hashlib.sha256(blob).hexdigest()}": blob for blob in (b"{}", BIG)},
    }


def test_a_wrong_checksum_fails_and_is_not_cached(store, hub):
    hub.add_model("org/model", {"weights": b"right"})
    path = next(path for path in hub.files if path.endswith("weights"))
    hub.files[path] = b"wrong"
    with pytest.raises(DownloadError, match="weights: its checksum"):
        store.fetch({"type": "HF", "repo": "org/model"})
    hub.files[path] = b"right"
    assert store.files_of({"type": "HF", "repo": "org/model"}) == {"weights": b"right"}


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_connection_is_resumed(store, hub, honours_ranges):
    hub.files, hub.breaks, hub.honours_ranges = {"/bucket/big": BIG}, [10_000, 0, 20_000, 30_000], honours_ranges
    assert store.files_of({"url": "s3://bucket"}) == {"big": BIG}
    assert hub.requests[2].headers["Range"] == "bytes=10000-"


def test_a_file_that_changes_part_way_is_not_spliced(store, hub):
    def change(request):
        if "Range" in request.headers:
            hub.files["/bucket/big"] = BIG[::-1]

    hub.files, hub.breaks, hub.judge = {"/bucket/big": BIG}, [10_000], change
    with pytest.raises(DownloadError, match="big: it changed during the download"):
        store.fetch({"url": "s3://bucket"})


def test_a_silent_server_is_given_up(store, hub, monkeypatch):
    monkeypatch.setattr(remote, "SILENCE_SECONDS", 0.05)
    done = Event()
    hub.judge = lambda request: done.wait() and (500,)
    try:
        with pytest.raises(DownloadError, match=r"was silent for 0\.05 s"):
            store.fetch({"url": "s3://bucket"})
    finally:
        done.set()


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        ((403,), "127.0.0.1 answered 403"),
        ((503,), "127.0.0.1 answered 503"),
        ((302, {"Location": "/bucket/"}), "redirected more than 5 times"),
        ((302, {"Location": "file:///nothing"}), "must begin with http"),
        ((200, {}, b"<html>"), "gives no S3 listing"),
        ((200, {}, b'<!DOCTYPE a [<!ENTITY b "c">]><ListBucketResult/>'), "gives no S3 listing"),
        ((200, {}, b"<ListBucketResult/>"), "it has no files"),
        ((200, {}, b"<ListBucketResult><Contents><Key>a</Key></Contents></ListBucketResult>"), "malformed"),
        (
            (200, {}, b"<ListBucketResult><Contents><Key>../a</Key><Size>1</Size></Contents></ListBucketResult>"),
            "'../a' cannot be stored",
        ),
    ],
)
def test_a_bad_answer_is_named(store, hub, answer, complaint):
    hub.judge = lambda request: answer
    with pytest.raises(DownloadError, match=complaint):
        store.fetch({"url": "s3://bucket"})
    assert not store.workspaces.names("")


@pytest.mark.parametrize(
    ("resource", "complaint"),
    [
        ({"url": "s3://bucket", "IAM": IAM | {"REGION": "elsewhere.test/"}}, "a region is made of"),
        ({"url": "s3://bucket", "IAM": IAM | {"ACCESS_KEY_ID": "clé"}}, "ACCESS_KEY_ID may hold only"),
        ({"type": "HF", "repo": "a/b", "accessToken": "a\nb"}, "accessToken may hold only"),
        ({"type": "Ollama", "model": "a/b/c/d"}, "a model is named"),
    ],
)
def test_a_bad_resource_is_refused_before_any_request(store, hub, resource, complaint):
    with pytest.raises(DownloadError, match=complaint):
        store.fetch(resource)
    assert not hub.requests


def test_the_guard_and_the_limits_apply(store, hub, settings, monkeypatch):
    hub.files = {"/bucket/a": b"12", "/bucket/b": b"34"}
    settings.RESMAN_DOWNLOAD_LIMIT_BYTES = 3
    with pytest.raises(DownloadError, match="it has 4 bytes, and RESMAN_DOWNLOAD_LIMIT_BYTES allows 3"):
        store.fetch({"url": "s3://bucket"})
    monkeypatch.setattr(remote, "MAX_FILES", 1)
    with pytest.raises(DownloadError, match="more than 1 files"):
        store.fetch({"url": "s3://bucket"})
    hub.requests.clear()
    settings.RESMAN_OUTBOUND_ALLOWED_NETWORKS = []
    with pytest.raises(DownloadError, match="neither a public address") as refusal:
        store.fetch({"url": f"{hub.url}/bucket/a?signature=hunter2"})
    assert not hub.requests
    assert "hunter2" not in str(refusal.value)
