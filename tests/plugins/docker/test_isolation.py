"""The check that `resman doctor` makes of a real engine."""

import pytest

from plugins.docker import isolation


@pytest.fixture
def check(connect, docker_lab):
    def check(**attributes):
        harness, api = connect(**attributes), docker_lab.client.api
        (found,) = harness.engine.check_isolation([])
        assert api.containers(all=True, filters={"name": harness.installation}) == []
        assert api.networks(filters={"name": harness.installation}) == []
        return found

    return check


def test_an_engine_with_its_firewall_passes(check):
    found = check()
    assert (found.holds, found.detail) == (True, "The engine lab keeps owners' networks apart.")


def test_an_engine_that_lets_the_visitor_in_fails(check, monkeypatch):
    monkeypatch.setattr(isolation, "OWNERS", ("same", "same"))  # a stand-in for an engine with iptables off
    found = check()
    assert (found.holds, found.remedy) == (False, isolation.FIREWALL_REMEDY)


def test_a_server_that_does_not_answer_is_not_taken_for_isolation(check, monkeypatch):
    monkeypatch.setattr(isolation, "SERVE", "true")
    found = check()
    assert (found.holds, found.remedy) == (False, isolation.START_REMEDY)


def test_an_image_that_cannot_be_had_is_named(check, docker_lab):
    found = check(helper_image=f"{docker_lab.registry}/nothing:1")
    assert (found.holds, "nothing:1" in found.detail) == (False, True)
