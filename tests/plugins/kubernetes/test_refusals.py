import pytest

from plugins.errors import CannotRunError, MustWaitError
from plugins.kubernetes.client import ApiError
from plugins.kubernetes.refusals import create_error


@pytest.mark.parametrize(
    ("requested", "limited", "verdict"),
    [
        ("cpu=1001m", "cpu=1", CannotRunError),
        ("memory=1Gi", "memory=1G", CannotRunError),
        ("pods=1,requests.nvidia.com/gpu=2", "pods=0,requests.nvidia.com/gpu=1", CannotRunError),
        ("cpu=500m", "cpu=1", MustWaitError),
        ("memory=1073741824", "memory=1Gi", MustWaitError),
        ("cpu=2", "cpu=0", MustWaitError),
        ("count/pods=1", "count/pods=0", MustWaitError),
        ("cpu=many", "cpu", MustWaitError),
    ],
)
def test_only_a_request_above_a_whole_open_quota_is_hopeless(requested, limited, verdict):
    words = f'pods "a" is forbidden: exceeded quota: team, requested: {requested}, used: {limited}, limited: {limited}'
    error = create_error(ApiError({"code": 403, "message": words}))
    assert type(error) is verdict
    assert str(error).endswith(words)
