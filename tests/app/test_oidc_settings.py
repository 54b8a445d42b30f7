"""The settings of single sign-on."""

import pytest

from amends.app.settings import Settings
from amends.domain.errors import Misuse

GOOD = {
    "OIDC_ISSUER": "https://id.example.com/realms/staff",
    "OIDC_CLIENT_ID": "amends",
    "OIDC_CLIENT_SECRET": "hunter2-hunter2",
    "OIDC_GROUPS": '{"staff": {"role": "viewer"}}',
    "CONSOLE_URL": "https://amends.example.com",
}


def settings(**changes):
    given = GOOD | changes
    return Settings.from_environment({f"AMENDS_{name}": value for name, value in given.items()})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "") for name in GOOD if name != "OIDC_ISSUER"),
        ("OIDC_ISSUER", "http://id.example.com"),
        ("OIDC_ISSUER", "https://amends:hunter2@id.example.com"),
        ("OIDC_CLIENT_SECRET", "hunter2 hunter2"),
        ("OIDC_GROUPS", "staff=viewer"),
        ("OIDC_GROUPS", "{}"),
        ("OIDC_GROUPS", '{"staff": {"role": "agent"}}'),
        ("OIDC_GROUPS", '{"staff": {"role": "viewer", "tenant": ["acme"]}}'),
        ("OIDC_GROUPS", '{"staff": {"role": "viewer", "tenants": []}}'),
        ("OIDC_GROUPS", '{"staff": {"role": "viewer", "tenants": "acme"}}'),
        ("OIDC_SESSION", "13h"),
        ("OIDC_SESSION", "0s"),
    ],
)
def test_a_setting_that_is_missing_or_unsafe_is_named(name, value):
    with pytest.raises(Misuse, match=f"A setting is wrong: AMENDS_{name}[:.]") as raised:
        settings(**{name: value})

    assert "hunter2" not in str(raised.value)


def test_the_other_settings_need_the_issuer():
    with pytest.raises(Misuse, match="AMENDS_OIDC_CLIENT_ID: needs AMENDS_OIDC_ISSUER"):
        settings(OIDC_ISSUER="")


def test_the_clients_secret_is_kept_as_a_secret():
    assert GOOD["OIDC_CLIENT_SECRET"] in settings().secrets
    assert "hunter2" not in repr(settings())
