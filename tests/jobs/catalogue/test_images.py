import pytest

from jobs.catalogue.images import Image, is_allowed

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("glob", "image"),
    [
        ("*", "example.org:5000/a/b:1"),
        ("*", None),
        ("busybox", "busybox:latest"),
        ("busybox:*", "busybox"),
        ("busybox:*", f"busybox@{DIGEST}"),
        ("busybox*", "busybox:lab"),
        ("*:lab", "busybox:lab"),
        ("team/*", "team/a/b:1"),
        ("example.org/team/*", f"example.org/team/a:1@{DIGEST}"),
        ("*.example.org/*", "eu.example.org/a"),
        ("localhost:*/a:1", "localhost:5000/a:1"),
        (f"busybox:1@{DIGEST}", f"busybox:1@{DIGEST}"),
    ],
)
def test_a_glob_allows(glob, image):
    assert is_allowed(image, ["unrelated", glob])


@pytest.mark.parametrize(
    ("glob", "image"),
    [
        ("busybox:*", None),
        ("busybox", "busybox:1"),
        ("busybox:*", "busybox:5000/other"),
        ("team*", "team.example.org/a"),
        ("team*/*", "teamX/a"),
        ("*.example.org/*", "example.net/a.example.org/b"),
        ("example.org/*", "example.org.example.net/a"),
        ("busybox:1.*", f"busybox:1.0@{DIGEST}"),
    ],
)
def test_a_glob_does_not_allow(glob, image):
    assert not is_allowed(image, [glob])


@pytest.mark.parametrize(
    "reference",
    ["", "team/../other", "a//b", "a\n", " a", "a b", "-a", "Busybox", "a:", "a:1:2", "a@b", "a?x=1", "u@h.org/a", "é"],
)
def test_odd_references_are_not_images(reference):
    with pytest.raises(ValueError, match="An image is written"):
        Image.parse(reference)
